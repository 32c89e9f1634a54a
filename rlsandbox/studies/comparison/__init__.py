"""Which learner suits a table."""
