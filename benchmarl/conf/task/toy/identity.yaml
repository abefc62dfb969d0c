defaults:
  - toy_identity_config
  - _self_

max_steps: 10
n_agents: 2
n_symbols: 5
