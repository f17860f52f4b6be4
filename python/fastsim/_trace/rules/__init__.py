"""Traced versions of the functions of NumPy, SciPy and `math`, by family. Importing a module registers its rules."""
