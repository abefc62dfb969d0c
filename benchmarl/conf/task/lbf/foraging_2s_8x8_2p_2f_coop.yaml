defaults:
  - lbf_foraging_2s_8x8_2p_2f_coop_config
  - _self_

max_steps: 50
team_reward: true
field_size: 8
players: 2
max_num_food: 2
sight: 2
force_coop: true
max_player_level: 2
food_level_inclusive: false
penalty: 0.0
