defaults:
  - vmas_multi_give_way_config
  - _self_

max_steps: 200
agent_collision_penalty: -0.1
