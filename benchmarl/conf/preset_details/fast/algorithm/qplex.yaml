# @package _global_
# At the usual rate, about half its runs on vmas/navigation diverge or stall.
defaults: [_value_based, _self_]
experiment:
  lr: 0.0007
