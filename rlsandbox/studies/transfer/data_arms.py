"""The arms of a transfer study on supervised tasks. A curve is the test score against the number of samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.core.plain import as_plain
from rlsandbox.envs.families import Role
from rlsandbox.networks.balancing import fixed_weights, make_balancer
from rlsandbox.networks.estimator import MultiTaskNetwork
from rlsandbox.networks.pretrained import load_trunk
from rlsandbox.runner import Run
from rlsandbox.studies.transfer.arms import Arm, Protocol, Source
from rlsandbox.studies.transfer.data_families import DataFamily
from rlsandbox.studies.transfer.results import task_tag

_SET_BY_THE_STUDY = ("shared", "pretrained", "frozen", "random_state")


class DataProtocol(Protocol):
    unit = "sample"

    def __init__(self, family: DataFamily, estimator: Any, settings: dict[str, Any]) -> None:
        if estimator is not None and not isinstance(estimator, MultiTaskNetwork):
            raise InputError(
                f"{family.name} is supervised, so its agent must be a MultiTaskNetwork, not {estimator!r}."
            )
        defaults = MultiTaskNetwork().get_params()
        for name in settings.keys() - defaults.keys():
            raise InputError(f"MultiTaskNetwork: no setting {name!r}. {suggestion(name, defaults)}")
        chosen = clone(MultiTaskNetwork() if estimator is None else estimator)
        given = {name: value for name, value in chosen.get_params().items() if value != defaults.get(name)} | settings
        for name in given.keys() & _SET_BY_THE_STUDY:
            raise InputError(f"the study sets {name} for each arm. Leave it out.")
        self._estimator = chosen.set_params(**{**family.settings, **given})
        self._family, self.samples = family, family.sizes[-1]
        self._names = {role: [task.name for task in family.tasks(role, 0)] for role in family.roles}
        self.is_standard = type(chosen) is MultiTaskNetwork and not given
        self.made_of = {"the learner": chosen, "the tasks": family.fingerprint()}
        self.own_rate = given.get("learning_rate")
        n_tasks = len(self._names["training"])
        chosen.check_settings(n_tasks)
        if not fixed_weights(chosen.balance, n_tasks):
            make_balancer(chosen.balance, n_tasks)

    def task_names(self, role: Role) -> list[str]:
        return self._names[role]

    def identity(self, arm: Arm, rate: float) -> dict[str, Any]:
        estimator = self._for(arm, rate)
        settings = as_plain(estimator.get_params())
        return {"agent": type(estimator).__name__, "settings": settings, "budget": f"{self.samples:,} samples"}

    def work(self, arm: Arm, rate: float, source: Source | None) -> Callable[[Run], dict[str, Any]]:
        return _ArmRun(self._family, arm, self._for(arm, rate), source)

    def _for(self, arm: Arm, rate: float) -> MultiTaskNetwork:
        alone = {} if arm.shared and not arm.one_task else {"balance": "equal"}
        estimator: MultiTaskNetwork = clone(self._estimator)
        estimator.set_params(learning_rate=rate, shared=arm.shared, frozen=arm.frozen, **alone)
        return estimator


@dataclass(frozen=True)
class _ArmRun:
    family: DataFamily
    arm: Arm
    estimator: MultiTaskNetwork
    source: Source | None

    def __call__(self, run: Run) -> dict[str, Any]:
        tasks, sizes = self.family.tasks(self.arm.role, run.seed), self.family.sizes
        if self.arm.one_task:
            tasks, sizes = tasks[:1], (len(tasks) * sizes[-1],)
        trunk = load_trunk(self.source.trunk_for(run)) if self.source else None
        estimator = clone(self.estimator).set_params(random_state=run.seed, pretrained=trunk)
        test = {task.name: task.test_x for task in tasks}, {task.name: task.test_y for task in tasks}
        for size in sizes[len(run.metrics.positions("step")) :]:
            run.pulse(size / (2 * sizes[-1]), dict)  # each fit stands alone, so the log is all the state there is
            rows = {task.name: task.x[:size] for task in tasks}, {task.name: task.y[:size] for task in tasks}
            scores = estimator.fit(*rows).task_scores(*test)
            if size == sizes[0]:
                run.mark(f"at {size:,} samples", {"the scores": scores})
            run.engine = "compiled" if estimator.accelerated_ else "reference"
            per_task = {task_tag(name): score for name, score in scores.items()}
            run.log(size, {"step": size, "episode": 0, "eval/return": np.mean(list(scores.values())), **per_task})
        if self.arm.shared:
            estimator.fitted_trunk().save(run.folder.trunk)
        return {"cosines": estimator.gradient_cosines(*rows) if self.arm.shared and len(tasks) > 1 else None}
