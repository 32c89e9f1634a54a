"""Agents with a network, and what they share."""
