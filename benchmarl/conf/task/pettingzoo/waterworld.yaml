defaults:
  - pettingzoo_waterworld_config
  - _self_

task: waterworld_v4
max_cycles: 500
n_pursuers: 2
n_evaders: 5
n_poisons: 10
n_obstacles: 1
n_coop: 1
n_sensors: 30
sensor_range: 0.2
radius: 0.015
obstacle_radius: 0.1
pursuer_max_accel: 0.5
pursuer_speed: 0.2
evader_speed: 0.1
poison_speed: 0.1
poison_reward: -1.0
food_reward: 10.0
encounter_reward: 0.01
thrust_penalty: -0.5
local_ratio: 1.0
speed_features: true
