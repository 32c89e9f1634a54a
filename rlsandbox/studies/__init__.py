"""Studies: each expands into jobs for the one runner, and then reads their results.

Each has a folder here, named as its manifests name it, in which `load_results` looks for a results.py.
"""
