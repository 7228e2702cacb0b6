"""Lévy random measures for NumPyro."""
