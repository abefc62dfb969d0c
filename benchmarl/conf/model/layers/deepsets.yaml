# Written by scripts/generate_conf.py. To change a default, change its dataclass.
name: deepsets

# How the encoded members are pooled. (one of sum, add, mean, max, min, mul)
aggr: sum
# Width of an encoded member. (a whole number, at least 1)
out_features_local_nn: 256
# Width of each hidden layer of the MLP that encodes a member. (a list, each item a whole number, at
# least 1, or a whole number, at least 1)
local_nn_num_cells: [128, 128]
# That MLP's activation. (a class or its dotted path)
local_nn_activation_class: torch.nn.Tanh
# Width of each hidden layer of the MLP after the pooling. (a list, each item a whole number, at
# least 1, or a whole number, at least 1)
global_nn_num_cells: [256, 256]
# That MLP's activation. (a class or its dotted path)
global_nn_activation_class: torch.nn.Tanh
