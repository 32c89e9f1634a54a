"""The loops that step envs and call agents, and evaluation."""
