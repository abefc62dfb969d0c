defaults:
  - toy_memory_config
  - _self_

max_steps: 5
n_agents: 2
n_symbols: 2
