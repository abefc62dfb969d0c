"""MAgent2, grid worlds with many agents (Zheng et al. 2018)."""
