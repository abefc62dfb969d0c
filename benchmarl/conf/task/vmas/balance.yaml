defaults:
  - vmas_balance_config
  - _self_

max_steps: 100
n_agents: 4
random_package_pos_on_line: true
package_mass: 5.0
