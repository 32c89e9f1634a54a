"""The most that may be asked for. Each limit lies far above real use, and turns a slip into a message, not a hang."""

LARGEST = 2**63 - 1
"""Of any whole number, since arrays, files and compiled code hold them in 64 bits."""

LIMITS = {
    "steps": 10**15,  # a float still counts these exactly
    "episodes": 10**12,
    "evaluations": 10**6,
    "eval_episodes": 10**6,
    "eval_cap": 10**7,
    "seeds": 10**5,
    "trial_seeds": 10**5,
    "search_seeds": 10**5,
    "trials": 10**5,
    "variants": 10**4,  # the agents of a grid or a study, and likewise its envs
    "runs": 10**6,
    "workers": 10**4,
    "folds": 10**5,
    "repeats": 10**3,
    "max_clusters": 10**4,
    "table_seed": 2**32 - 1,  # scikit-learn takes no more
    "size": 10**6,  # the rows of a batch, the units of a layer, the bins of a dimension, the updates in a step
}


def limit_on(name: str) -> int:
    """For an argument such as eval_cap, or its option --eval-cap."""
    return LIMITS.get(name.lstrip("-").replace("-", "_"), LARGEST)
