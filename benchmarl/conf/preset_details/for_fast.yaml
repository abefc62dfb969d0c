# @package _global_
defaults:
  - optional fast/model@model: ${model}
  - optional fast/model@critic_model: ${model@critic_model}
  # A sweep over algorithms is first composed without any.
  - optional fast/algorithm@_global_: ${oc.select:algorithm,none}
  # Only a user's own file has an entry here, so that its values win over the preset's.
  - optional fast/experiment@_global_: ${oc.select:experiment,none}
