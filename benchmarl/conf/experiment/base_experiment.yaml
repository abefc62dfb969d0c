# Written by scripts/generate_conf.py. To change a default, change its dataclass.
defaults:
  - experiment_config
  - _self_

# Where environments step. (text)
sampling_device: cpu
# Where networks and losses live. (text)
train_device: cpu
# Where off-policy buffers live; disk means memory-mapped files in the run folder. (text)
buffer_device: cpu
# Parameter sharing: one policy for the group, not one per agent. (true or false)
share_policy_params: true
# Which kind of action to use when both are possible. (true or false)
prefer_continuous_actions: true
# Keep the autograd graph while collecting. (true or false)
collect_with_grad: false
# Spread a non-vectorised task's environments over processes. (true or false)
parallel_collection: false
# The discount factor. (a number from 0 to 1)
gamma: 0.99
# Learning rate of every optimizer that has none of its own. (a number, at least 0)
lr: 5.0e-05
# Adam's epsilon. (a number, at least 0)
adam_eps: 1.0e-06
# Further arguments of Adam. (a mapping)
adam_extra_kwargs: {}
# True limits the gradient's norm; false, each element. (true or false)
clip_grad_norm: true
# That limit; null turns clipping off. (a number, above 0, or null)
clip_grad_val: 5.0
# Move target networks by Polyak averaging, not by hard updates. (true or false)
soft_target_update: true
# The trained network's share in each soft update. (a number, above 0 and at most 1)
polyak_tau: 0.005
# Updates between hard updates of the targets. (a whole number, at least 1)
hard_target_update_frequency: 5
# The starting epsilon, or the noise's standard deviation for DDPG. (a number, at least 0)
exploration_eps_init: 0.8
# Its final value. (a number, at least 0)
exploration_eps_end: 0.01
# Frames over which it is annealed linearly; null is a third of the budget. (a whole number, at
# least 0, or null)
exploration_anneal_frames: null
# The budget in iterations. (a whole number, at least 1, or null)
max_n_iters: null
# The budget in frames. (a whole number, at least 1, or null)
max_n_frames: 3000000
# Frames per on-policy iteration. (a whole number, at least 1)
on_policy_collected_frames_per_batch: 6000
# Parallel environments that collect them. (a whole number, at least 1)
on_policy_n_envs_per_worker: 10
# Epochs over each batch. (a whole number, at least 1)
on_policy_n_minibatch_iters: 45
# Frames per on-policy update. (a whole number, at least 1)
on_policy_minibatch_size: 400
# Frames per off-policy iteration. (a whole number, at least 1)
off_policy_collected_frames_per_batch: 6000
# Parallel environments that collect them. (a whole number, at least 1)
off_policy_n_envs_per_worker: 10
# Updates per iteration. (a whole number, at least 1)
off_policy_n_optimizer_steps: 1000
# Frames per off-policy update. (a whole number, at least 1)
off_policy_train_batch_size: 128
# Frames that each group's buffer holds. (a whole number, at least 1)
off_policy_memory_size: 1000000
# Leading frames that are played with random actions. (a whole number, at least 0)
off_policy_init_random_frames: 0
# Replay transitions with large errors more often. (true or false)
off_policy_use_prioritized_replay_buffer: false
# The priority exponent. (a number, at least 0)
off_policy_prb_alpha: 0.6
# The importance-weight exponent. (a number from 0 to 1)
off_policy_prb_beta: 0.4
# Evaluate while training, and the best policy at the end. (true or false)
evaluation: true
# Record a video of each evaluation's first episode. (true or false)
render: true
# Frames between evaluations. (a whole number, at least 1)
evaluation_interval: 120000
# Episodes per evaluation. (a whole number, at least 1)
evaluation_episodes: 10
# Evaluate without sampling or noise. (true or false)
evaluation_deterministic_actions: true
# Evaluate on the same episodes every time. (true or false)
evaluation_static: false
# Where metrics go. (a list, each item one of csv, wandb, tensorboard, mlflow)
loggers: [csv]
# The wandb project. (text)
project_name: benchmarl
# Further arguments of the wandb logger. (a mapping)
wandb_extra_kwargs: {}
# Write the result file. (true or false)
create_json: true
# Where the run folder is made; null is Hydra's output folder or the working one. (text, or null)
save_folder: null
# A checkpoint or run folder to continue from. (text, or null)
restore_file: null
# torch.load's map_location; null is the CPU. (any value)
restore_map_location: null
# Frames between checkpoints; 0 is off. (a whole number, at least 0)
checkpoint_interval: 0
# Save when the budget is used. (true or false)
checkpoint_at_end: true
# The newest checkpoints to keep; null keeps all. (a whole number, at least 1, or null)
keep_checkpoints_num: 3
# Save no replay buffers. An off-policy run then cannot resume exactly. (true or false)
exclude_buffer_from_checkpoint: false
# Also save after this many minutes without a checkpoint; 0 is off. (a number, at least 0)
checkpoint_minutes: 15.0
# Anneal off_policy_prb_beta linearly to this over the budget; null keeps it constant. (a number
# from 0 to 1, or null)
off_policy_prb_beta_end: null
# Steps per training sequence of a recurrent model; null is the whole rollout. (a whole number, at
# least 1, or null)
rnn_sequence_length: null
# Earlier steps that warm up each sequence's state, without being trained on. (a whole number, at
# least 0)
rnn_burn_in: 0
# Give each agent its one-hot id as a further input. (true or false)
agent_id: false
# Standardise observations and the state with running statistics. (true or false)
normalize_observations: false
# Divide rewards by the running size of returns; standardize gives them mean 0, variance 1. (true or
# false, or standardize)
normalize_rewards: false
# Treat VMAS's max_steps as a truncation; never treats every task's as a termination. (true or
# false, or never)
bootstrap_time_limit: false
# Learning rate of actors; null means lr. (a number, at least 0, or null)
actor_lr: null
# Learning rate of critics; null means lr. (a number, at least 0, or null)
critic_lr: null
# How every learning rate changes with the frames. (one of constant, linear, cosine, cyclic)
lr_schedule: constant
# Where linear, cosine and cyclic take lr. (a number, at least 0)
lr_end: 0.0
# Length of the decay or of one cycle; null is the budget, or a fifth of it per cycle. (a whole
# number, at least 1, or null)
lr_schedule_frames: null
# [[frame, rate], ...] for lr to follow, in straight lines. (a list, each item a list, each item a
# number, at least 0, or null)
lr_points: null
# Compile VMAS's step; auto does so for runs long enough to gain. (true or false, or auto)
compile_env: auto
# Run the losses through torch.compile, with CUDA graphs on a GPU. (true or false)
compile_update: false
# CPU threads while training; null is PyTorch's number, up to the usable cores and 8. (a whole
# number from 1 to 1024, or null)
n_threads: null
# A run or checkpoint whose weights start a new run. (text, or null)
init_from: null
# Which of its policies. (one of latest, best)
init_from_policy: latest
# The groups that take its weights; null is all that they fit. (a list, each item text, or null)
init_from_groups: null
# Who plays a group: random, a run folder, module:function, self or past. (a mapping)
opponents: {}
# Score all agents as one team, even where their rewards differ or are opposed. (true or false)
cooperative: false
# Log each agent's return in groups of up to so many; 0 is off. (a whole number, at least 0)
max_logged_agents: 16
# Episodes of the closing absolute metric; null is ten times evaluation_episodes. (a whole number,
# at least 1, or null)
absolute_episodes: null
# bf16 runs the models' products in bfloat16; all else stays float32. (one of float32, bf16)
precision: float32
# Give each agent its own last action as a further input. (true or false)
last_action: false
# Replay whole episodes, so many per update, in place of off_policy_train_batch_size. (a whole
# number, at least 1, or null)
off_policy_train_episodes: null
# Whole episodes that each group's buffer holds, in place of off_policy_memory_size. (a whole
# number, at least 1, or null)
off_policy_memory_episodes: null
