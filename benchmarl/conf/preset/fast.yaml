# @package _global_
# Many environments, small networks and a high learning rate: a result in minutes on a laptop.
# What depends on the algorithm or the model is in ../preset_details/fast/.
experiment:
  gamma: 0.97
  lr: 0.001
  max_n_frames: 768_000
  on_policy_collected_frames_per_batch: 25_600
  on_policy_n_envs_per_worker: 256
  on_policy_n_minibatch_iters: 8
  on_policy_minibatch_size: 1024
  off_policy_collected_frames_per_batch: 6400
  off_policy_n_envs_per_worker: 256
  off_policy_n_optimizer_steps: 200
  off_policy_train_batch_size: 256
  off_policy_memory_size: 256_000
  evaluation_interval: 128_000
  evaluation_episodes: 32
  render: false
