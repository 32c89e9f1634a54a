"""Supervised learning: reading tables, the multi-task estimator, and the learners compared with it."""
