"""Executes runs: the check for changes, resume, workers and progress. It knows nothing of what a run learns."""

from rlsandbox.runner.job import Job, Run
from rlsandbox.runner.launch import Launch
from rlsandbox.runner.seeds import seed_list

__all__ = ["Job", "Launch", "Run", "seed_list"]
