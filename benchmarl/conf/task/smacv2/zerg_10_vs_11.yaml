defaults:
  - smacv2_zerg_10_vs_11_config  # brings the values that all SMACv2 tasks share
  - _self_

map_name: 10gen_zerg
capability_config:
  n_units: 10
  n_enemies: 11
  team_gen:
    dist_type: weighted_teams
    unit_types: [zergling, baneling, hydralisk]
    weights: [0.45, 0.1, 0.45]
    exception_unit_types: [baneling]
    observe: true
  start_positions:
    dist_type: surrounded_and_reflect
    p: 0.5
    map_x: 32
    map_y: 32
