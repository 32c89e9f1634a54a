"""Envs x agents x seeds."""
