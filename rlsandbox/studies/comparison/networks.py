"""The multi-task networks of a comparison: for several targets, or for the tasks that a column names."""

from typing import TYPE_CHECKING, Any

from sklearn.base import clone

from rlsandbox.core.errors import InputError
from rlsandbox.tables.learners import TableLearner
from rlsandbox.tables.problem import Problem

if TYPE_CHECKING:
    from rlsandbox.networks.estimator import MultiTaskNetwork

SHARED, SEPARATE = "shared-network", "separate-networks"
NETWORKS: dict[str, dict[str, Any]] = {
    SHARED: {},
    **{f"{sharing}-network": {"sharing": sharing} for sharing in ("pooled", "conditioned", "experts", "auto")},
    SEPARATE: {"shared": False},
}
FOR_TASK_TABLES: dict[str, Any] = {
    "hidden": (128,),
    "learning_rate": 1e-3,
    "weight_decay": (0, 5),
    "balance": "rows",
    "refit": True,
    "same_target": True,
}
"""Scores count rows, and the other learners train on all of them. Decay helps noisy targets and harms clean ones."""


def network_names(problem: Problem) -> list[str]:
    return list(NETWORKS) if problem.features.task or len(problem.targets) > 1 else []


def choose_networks(problem: Problem, names: list[str] | None, own: "MultiTaskNetwork | None") -> list[TableLearner]:
    """They differ from separate networks in their sharing alone, so that the difference is the gain from it."""
    offered = network_names(problem)
    if own is not None and not offered:
        raise InputError("network is for several targets, or a task column. Name one, or leave it out.")
    usual = offered if problem.features.task else [name for name in offered if name in (SHARED, SEPARATE)]
    wanted = usual if names is None else [name for name in offered if name in names]
    if own is not None and not wanted:
        wanted = [SHARED]
    if not wanted:
        return []
    from rlsandbox.networks.estimator import MultiTaskNetwork

    if not isinstance(own, MultiTaskNetwork | None):
        raise InputError(f"network must be a MultiTaskNetwork, not {own!r}. Pass other models as estimators.")
    given, task = {} if own is None else own.given_settings(), problem.features.task
    if len(given.get("embed", ())):
        raise InputError("the comparison chooses which columns to embed. Leave embed out, and name them as categories.")
    if task and not given.get("same_target", True):
        raise InputError("the tasks of a table have the same target. Leave same_target out.")
    kinds = {name: target.kind for name, target in problem.targets.items()}
    if given.get("kinds") not in (None, kinds) and any(kind != given["kinds"] for kind in kinds.values()):
        raise InputError(f"the targets are {kinds} for all models. Set the comparison's kind, not the network's kinds.")
    # The encoder has scaled the numbers already, and scaling a rare category's column would blow it up.
    usual_settings = {"standardize": False} | (FOR_TASK_TABLES if task else {})
    settings = usual_settings | given | {"shared": True, "kinds": next(iter(kinds.values())) if task else kinds}
    n_tasks = problem.features.frame[task].nunique() if task else len(kinds)
    template = clone(MultiTaskNetwork() if own is None else own).set_params(**settings)
    chosen = {name: NETWORKS[name] for name in (*wanted, SEPARATE)}
    if template.sharing != "trunk":
        label = f"{getattr(template.sharing, '__name__', template.sharing)}-network"
        chosen = {label: {"sharing": template.sharing}} | chosen
    learners = []
    for name, sharing in chosen.items():
        network = clone(template).set_params(**{"sharing": "trunk"} | sharing)
        network.check_settings(n_tasks)
        learners.append(TableLearner(name, network, baseline=None if name == SEPARATE else SEPARATE))
    return learners
