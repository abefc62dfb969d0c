defaults:
  - vmas_simple_reference_config
  - _self_

max_steps: 100
