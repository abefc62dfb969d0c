"""Level-Based Foraging (Papoudakis et al. 2021)."""
