# preset=fast on a task of each family with discrete actions. None helped to choose its values.
# This trains it, with untuned_continuous.yaml, and prints their table:
#
#   python benchmarks/evidence.py untuned
algorithms: [mappo, qmix, random]
tasks:
  - smax/3s5z
  - overcooked/coord_ring
  - hanabi/full
  - jaxmpe/simple_speaker_listener
  - pettingzoo/simple_reference
  - lbf/foraging_15x15_4p_3f
  - rware/tiny_4ag
seeds: [21]
preset: fast
threads: 1
drop_buffers: true
