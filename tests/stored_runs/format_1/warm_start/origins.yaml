format_version: 1
weights:
  experiment.init_from: frame 24, b251331f41b7
