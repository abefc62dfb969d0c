experiment:
  gamma: 0.98
  max_n_frames: 614_400
  on_policy_n_envs_per_worker: 32
  on_policy_collected_frames_per_batch: 2048
  on_policy_minibatch_size: 512
  off_policy_n_envs_per_worker: 32
  off_policy_collected_frames_per_batch: 2048
  off_policy_n_optimizer_steps: 16
  evaluation_interval: 122_880
  evaluation_episodes: 16 # of 500 steps each
  evaluation_deterministic_actions: false # as in EPyMARL
  absolute_episodes: 64
algorithms:
  _policy_gradient:
    algorithm: {lmbda: 0.9, entropy_coef: 0.005}
  _ppo:
    experiment: {lr: 0.002, on_policy_n_minibatch_iters: 2}
    algorithm: {clip_epsilon: 0.2}
