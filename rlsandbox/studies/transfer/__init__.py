"""Whether sharing a trunk helps."""
