# A root config of your own. Run it with: python run.py --config-name mappo_navigation
defaults:
  - experiment: base_experiment
  - algorithm: mappo
  - task: vmas/navigation
  - model: layers/mlp
  - model@critic_model: layers/mlp
  - preset: fast
  - _self_

seed: 0
task:
  n_agents: 4
