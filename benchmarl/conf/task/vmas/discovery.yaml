defaults:
  - vmas_discovery_config
  - _self_

max_steps: 100
n_agents: 5
n_targets: 7
lidar_range: 0.35
covering_range: 0.25
agents_per_target: 2
targets_respawn: true
shared_reward: true
