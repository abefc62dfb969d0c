defaults:
  - rware_tiny_2ag_config
  - _self_

max_steps: 500
team_reward: true
n_agents: 2
request_queue_size: 2
shelf_rows: 1
shelf_columns: 3
column_height: 8
sensor_range: 1
