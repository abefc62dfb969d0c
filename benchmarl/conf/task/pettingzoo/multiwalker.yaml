defaults:
  - pettingzoo_multiwalker_config
  - _self_

task: multiwalker_v9
n_walkers: 3
shared_reward: false
max_cycles: 500
position_noise: 0.001
angle_noise: 0.001
forward_reward: 1.0
fall_reward: -10.0
terminate_reward: -100.0
terminate_on_fall: true
remove_on_fall: true
terrain_length: 200
