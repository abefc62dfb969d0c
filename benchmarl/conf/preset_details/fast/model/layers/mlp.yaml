num_cells: [64, 64]
