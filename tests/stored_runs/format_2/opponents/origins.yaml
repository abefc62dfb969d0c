format_version: 1
weights:
  experiment.opponents.c: frame 12, 67fbd4e7edda
