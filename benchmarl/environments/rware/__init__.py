"""RWARE, the multi-robot warehouse (Papoudakis et al. 2021)."""
