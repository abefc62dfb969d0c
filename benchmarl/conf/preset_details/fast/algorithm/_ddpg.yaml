# @package _global_
experiment:
  exploration_eps_init: 0.5
  exploration_eps_end: 0.1
algorithm:
  n_step: 5
  preactivation_penalty: 0.0001
  saturation_penalty: 0.0
