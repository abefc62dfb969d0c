"""VMAS, the vectorised 2D physics simulator (Bettini et al. 2022)."""
