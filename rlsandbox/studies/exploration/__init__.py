"""Clusters and maps of a table that has no target."""
