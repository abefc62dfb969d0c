defaults:
  - layers@layers.l1: ???
  - layers@layers.l2: ???
  - _self_

# The width between each pair of layers.
intermediate_sizes: ???
