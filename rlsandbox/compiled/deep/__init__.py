"""DQN and the multi-task estimator: Numba kernels for a stock MLP, and PyTorch's own compiler for all else."""
