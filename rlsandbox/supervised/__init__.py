"""Tables: reading them, and the learners that are compared on them."""
