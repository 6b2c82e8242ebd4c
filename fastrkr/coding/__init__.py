"""Coding probes over a gallery, and scoring its classes from the coefficients."""
