# @package _global_
# At the usual rate, its mixer's gradients explode on about half the seeds of vmas/navigation.
defaults: [_value_based, _self_]
experiment:
  lr: 0.0007
