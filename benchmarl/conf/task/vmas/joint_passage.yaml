defaults:
  - vmas_joint_passage_config
  - _self_

max_steps: 500
n_passages: 1
fixed_passage: true
joint_length: 0.5
random_start_angle: true
random_goal_angle: true
observe_joint_angle: false
asym_package: true
mass_ratio: 5.0
mass_position: 0.75
