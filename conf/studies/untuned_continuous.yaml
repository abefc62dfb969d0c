# preset=fast on a task of each family with continuous actions. None helped to choose its values.
# This trains it, with untuned_discrete.yaml, and prints their table:
#
#   python benchmarks/evidence.py untuned
algorithms: [mappo, masac, random]
tasks: [vmas/discovery, mamujoco/hopper_3x1]
seeds: [21]
preset: fast
threads: 1
drop_buffers: true
