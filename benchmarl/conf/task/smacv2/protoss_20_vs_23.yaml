defaults:
  - smacv2_protoss_20_vs_23_config  # brings the values that all SMACv2 tasks share
  - _self_

map_name: 10gen_protoss
capability_config:
  n_units: 20
  n_enemies: 23
  team_gen:
    dist_type: weighted_teams
    unit_types: [stalker, zealot, colossus]
    weights: [0.45, 0.45, 0.1]
    observe: true
  start_positions:
    dist_type: surrounded_and_reflect
    p: 0.5
    map_x: 32
    map_y: 32
