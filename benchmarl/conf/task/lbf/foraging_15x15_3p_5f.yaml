defaults:
  - lbf_foraging_15x15_3p_5f_config
  - _self_

max_steps: 50
team_reward: true
field_size: 15
players: 3
max_num_food: 5
sight: null
force_coop: false
max_player_level: 2
food_level_inclusive: false
penalty: 0.0
