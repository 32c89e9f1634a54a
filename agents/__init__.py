"""Example agents to copy from. They use public names only, and are not part of the installed package."""
