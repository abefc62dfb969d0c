defaults:
  - vmas_buzz_wire_config
  - _self_

max_steps: 100
random_start_angle: true
collision_reward: -10.0
