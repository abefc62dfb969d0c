# @package _global_
defaults:
  - optional fast/model@model: ${model}
  - optional fast/model@critic_model: ${model@critic_model}
  - optional fast/algorithm@_global_: ${algorithm}
