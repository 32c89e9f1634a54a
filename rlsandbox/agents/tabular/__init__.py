"""Agents that keep their values in a table or in the weights of tiles. They need NumPy alone."""
