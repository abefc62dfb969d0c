defaults:
  - pettingzoo_simple_push_config
  - _self_

task: simple_push_v3
max_cycles: 100
