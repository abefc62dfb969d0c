defaults:
  - vmas_simple_spread_config
  - _self_

max_steps: 100
n_agents: 3
obs_agents: true
