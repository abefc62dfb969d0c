# @package _global_
defaults: [_plain_a2c, _self_]
