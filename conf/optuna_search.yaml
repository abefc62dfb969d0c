# Searches for the settings with the best final score. It needs: pip install '.[optuna]'
#
#   python run.py -m --config-name optuna_search
defaults:
  - experiment: base_experiment
  - algorithm: mappo
  - task: vmas/balance
  - model: layers/mlp
  - model@critic_model: layers/mlp
  - preset: fast
  - override hydra/sweeper: optuna
  - _self_

seed: 0

hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0
    params:
      experiment.lr: tag(log, interval(0.0001, 0.01))
      algorithm.entropy_coef: interval(0.0, 0.02)
      algorithm.clip_epsilon: choice(0.1, 0.2, 0.3)
