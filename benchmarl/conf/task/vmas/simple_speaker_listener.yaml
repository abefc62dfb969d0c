defaults:
  - vmas_simple_speaker_listener_config
  - _self_

max_steps: 100
