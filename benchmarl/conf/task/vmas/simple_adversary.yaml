defaults:
  - vmas_simple_adversary_config
  - _self_

max_steps: 100
n_agents: 3
n_adversaries: 1
