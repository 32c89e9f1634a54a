"""Executes runs: identity, resume, workers and progress. It knows nothing of what a run learns."""

from rlsandbox.runner.job import Job, Run, seed_list
from rlsandbox.runner.launch import Launch

__all__ = ["Job", "Launch", "Run", "seed_list"]
