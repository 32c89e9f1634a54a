"""Searching an agent's settings."""
