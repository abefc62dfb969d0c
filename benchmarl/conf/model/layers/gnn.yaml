# Written by scripts/generate_conf.py. To change a default, change its dataclass.
name: gnn

# Which agents are linked: all, none, or those within edge_radius. (one of empty, from_pos, full)
topology: full
# Also link each agent to itself. (true or false)
self_loops: false
# The PyTorch Geometric layer. Null means the default. (a class or its dotted path, or null)
gnn_class: torch_geometric.nn.conv.GraphConv
# Further arguments of the layer. (a mapping, or null)
gnn_kwargs: {aggr: add}
# The last part of the key of the agents' positions. (text, or null)
position_key: null
# The length of a position; 0 without one. (a whole number, at least 0, or null)
pos_features: 0
# The last part of the key of the agents' velocities. (text, or null)
velocity_key: null
# The length of a velocity; 0 without one. (a whole number, at least 0, or null)
vel_features: 0
# Use positions only for the edges, so that the output ignores where the group is. (true or false,
# or null)
exclude_pos_from_node_features: false
# The longest edge of from_pos. (a number, above 0, or null)
edge_radius: null
