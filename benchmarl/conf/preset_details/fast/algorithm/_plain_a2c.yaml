# @package _global_
# With shorter rollouts and less entropy, MAA2C can stay under 30 on vmas/balance.
defaults: [_a2c, _self_]
experiment:
  on_policy_n_envs_per_worker: 32
algorithm:
  lmbda: 0.9
  entropy_coef: 0.01
