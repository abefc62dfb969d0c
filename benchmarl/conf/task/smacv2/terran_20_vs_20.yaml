defaults:
  - smacv2_terran_20_vs_20_config  # brings the values that all SMACv2 tasks share
  - _self_

map_name: 10gen_terran
capability_config:
  n_units: 20
  n_enemies: 20
  team_gen:
    dist_type: weighted_teams
    unit_types: [marine, marauder, medivac]
    weights: [0.45, 0.45, 0.1]
    exception_unit_types: [medivac]
    observe: true
  start_positions:
    dist_type: surrounded_and_reflect
    p: 0.5
    map_x: 32
    map_y: 32
