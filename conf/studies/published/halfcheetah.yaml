# HalfCheetah at HARL's settings, where agents see the whole state, for 2 of its 10 million frames.
# For all of them, delete max_n_frames.
#
#   benchmarl benchmark conf/studies/published/halfcheetah.yaml --workers 2
algorithms: [happo, mappo]
tasks: [mamujoco/halfcheetah_2x3]
task: {observe_state: true}
seeds: [11, 12, 13]
preset: paper
threads: 1
drop_buffers: true
experiment: {max_n_frames: 2_000_000}
