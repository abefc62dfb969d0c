# MADDPG's first 60,000 frames of same_curves.yaml, with six more seeds, in both libraries:
#
#   python benchmarks/evidence.py maddpg_start
algorithms:
  maddpg:
    experiment: {exploration_anneal_frames: 200_000, exploration_eps_end: 0.3}
    algorithm: {saturation_penalty: 0.0}  # BenchMARL has none
tasks: [vmas/navigation]
seeds: [4, 5, 6, 7, 8, 9]
threads: 1
drop_buffers: true
model: {num_cells: [64, 64], activation_class: torch.nn.ReLU}
experiment:
  max_n_frames: 60_000
  gamma: 0.9
  lr: 0.001
  polyak_tau: 0.02
  off_policy_n_envs_per_worker: 100
  off_policy_collected_frames_per_batch: 5000
  off_policy_n_optimizer_steps: 80
  off_policy_train_batch_size: 256
  off_policy_memory_size: 200_000
  off_policy_init_random_frames: 20_000
  evaluation_interval: 20_000
  evaluation_episodes: 200
  render: false
