defaults:
  - pettingzoo_simple_adversary_config
  - _self_

task: simple_adversary_v3
N: 2
max_cycles: 100
