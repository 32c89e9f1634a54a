"""A trained agent's greedy policy as a PyTorch module. It is imported only when asked for, as it needs torch."""
