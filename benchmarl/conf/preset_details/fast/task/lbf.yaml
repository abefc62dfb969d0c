experiment:
  gamma: 0.95
  agent_id: true
  max_n_frames: 409_600
  on_policy_n_envs_per_worker: 128
  on_policy_collected_frames_per_batch: 2048
  on_policy_minibatch_size: 512
  evaluation_interval: 102_400
  evaluation_deterministic_actions: false # as in EPyMARL
algorithms:
  _policy_gradient:
    algorithm: {lmbda: 0.8, entropy_coef: 0.01}
  _ppo:
    experiment: {lr: 0.002}
    algorithm: {clip_epsilon: 0.2}
