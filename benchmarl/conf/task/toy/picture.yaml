defaults:
  - toy_picture_config
  - _self_

max_steps: 10
n_agents: 2
