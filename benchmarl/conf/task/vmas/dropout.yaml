defaults:
  - vmas_dropout_config
  - _self_

max_steps: 100
n_agents: 4
energy_coeff: 0.02
start_same_point: false
