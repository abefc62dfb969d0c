defaults:
  - vmas_wind_flocking_config
  - _self_

max_steps: 100
horizon: 100
dist_shaping_factor: 1.0
vel_shaping_factor: 1.0
wind_shaping_factor: 1.0
rot_shaping_factor: 0.0
pos_shaping_factor: 0.0
energy_shaping_factor: 0.0
wind: 0.0
cover_angle_tolerance: 1.0
observe_rel_pos: true
observe_rel_vel: true
observe_pos: false
desired_vel: 0.4
