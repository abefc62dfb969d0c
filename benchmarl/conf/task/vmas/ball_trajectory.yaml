defaults:
  - vmas_ball_trajectory_config
  - _self_

max_steps: 100
joints: true
