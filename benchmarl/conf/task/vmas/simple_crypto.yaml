defaults:
  - vmas_simple_crypto_config
  - _self_

max_steps: 100
dim_c: 4
