defaults:
  - toy_two_step_config
  - _self_
