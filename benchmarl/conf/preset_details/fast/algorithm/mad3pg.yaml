# @package _global_
defaults: [_ddpg, _self_]
algorithm:
  head_width: null  # the preset's ReLU layers need none
