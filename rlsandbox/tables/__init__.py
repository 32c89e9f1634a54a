"""Reading a table, its features, and the classic learners."""
