algorithms:
- qmix
tasks:
- toy/identity
seeds:
- 2
task:
  max_steps: 5
model:
  num_cells:
  - 8
experiment:
  max_n_frames: 24
  lr: 0.01
  on_policy_collected_frames_per_batch: 12
  on_policy_n_envs_per_worker: 2
  on_policy_n_minibatch_iters: 2
  on_policy_minibatch_size: 8
  off_policy_collected_frames_per_batch: 12
  off_policy_n_envs_per_worker: 2
  off_policy_n_optimizer_steps: 3
  off_policy_train_batch_size: 8
  off_policy_memory_size: 1000
  evaluation_interval: 24
  evaluation_episodes: 2
  render: false
  exploration_anneal_frames: 48
  n_threads: 1
  off_policy_use_prioritized_replay_buffer: true
  save_folder: .
