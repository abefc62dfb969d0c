"""Melting Pot, social games seen as images (Agapiou et al. 2022)."""
