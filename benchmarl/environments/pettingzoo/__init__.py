"""PettingZoo's particle (MPE) and SISL tasks (Terry et al. 2021)."""
