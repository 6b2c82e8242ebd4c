"""SLF-RKR: robust kernel representation of statistical local features."""
