"""NumPy methods, compiled by Numba as they are written."""
