"""SMACv2, unit control in StarCraft II (Ellis et al. 2023)."""
