# Agents see no clock. With a terminal limit, a critic reads progress as lateness, which
# these algorithms suffer from, as they bootstrap after a few steps.
algorithms:
  _a2c: &truncated
    experiment: {bootstrap_time_limit: true}
  coma: *truncated
  mat: *truncated
  ic3net: *truncated
  itd3: *truncated
  mfq: *truncated
  # Rewards are dense here, and a large bonus only keeps the policy random.
  pareto_ac:
    algorithm: {entropy_coef: 0.03}
