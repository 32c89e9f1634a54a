"""Each arm's learning rate: given, shipped with the family, or the best on seeds that are not reported."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from rlsandbox.core.errors import InputError, limited_list, suggestion
from rlsandbox.core.limits import LIMITS
from rlsandbox.envs.families import Family
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.reports.learning_results import by_seed
from rlsandbox.reports.statistics import is_tie
from rlsandbox.studies.transfer.arms import ARMS, CONTROL, Arm, Protocol
from rlsandbox.studies.transfer.measures import area
from rlsandbox.studies.transfer.stored import ArmDetails

Rates = Literal["search"] | float | Sequence[float] | Mapping[str, float] | None
_LOWEST, _HIGHEST = 1e-6, 1.0


class Rate(NamedTuple):
    value: float
    origin: str
    """Completes "chosen by"."""


class RatePlan:
    """Every arm is either in `known`, or in `candidates`."""

    def __init__(self, rates: Rates, arms: Sequence[Arm], family: Family, protocol: Protocol) -> None:
        names = [arm.name for arm in arms]
        given = dict.fromkeys(names, rates) if isinstance(rates, int | float) else rates
        self.known: dict[str, Rate] = {}
        self.candidates: dict[str, list[float]] = {}
        if isinstance(given, Mapping):
            for name in [name for name in given if name not in names and str(name).removeprefix(CONTROL) not in ARMS]:
                raise InputError(f"rates names {name!r}, which is no arm. {suggestion(str(name), names)}")
        elif given not in (None, "search"):
            given = sorted(set(_checked(limited_list("rates", given or (), LIMITS["variants"]), rates)))
        shipped = {} if given == "search" or isinstance(given, list) else family.shipped_rates()
        for arm in arms:
            own = protocol.own_rate(arm)
            if isinstance(arm.settings.get("learning_rate"), int | float) and isinstance(rates, int | float):
                raise InputError(f"rates would replace the learning_rate of {arm.name!r}. Give rates by arm.")
            if isinstance(given, Mapping) and arm.name in given:
                self.known[arm.name] = Rate(_checked([given[arm.name]], rates)[0], "the user")
            elif arm.name in shipped and protocol.is_standard(arm):
                self.known[arm.name] = Rate(shipped[arm.name], "the family's own search")
            elif isinstance(given, list):
                self.candidates[arm.name] = list(given)
            else:
                around = [float(f"{own * factor:.3g}") for factor in (1 / 3, 1, 3)] if own else []
                self.candidates[arm.name] = around or list(family.candidate_rates)

    def any_for(self, arm: str) -> float:
        return self.known[arm].value if arm in self.known else self.candidates[arm][0]


def search(
    candidates: Mapping[str, Sequence[float]],
    run: Callable[[list[tuple[str, float]]], list[list[RunRecord]]],
) -> dict[str, Rate]:
    """`run` gives the runs of each arm and rate. While an arm's best rate lies at an edge, the next one is tried."""
    areas: dict[str, dict[float, float]] = {name: {} for name in candidates}
    pending = [(name, rate) for name, rates in candidates.items() for rate in rates]
    while pending:
        for (name, rate), runs in zip(pending, run(pending), strict=True):
            areas[name][rate] = _mean_area(runs)
        pending = [(name, further) for name, tried in areas.items() if (further := _beyond(tried))]
    seeds = f"on {len(runs)} other seed{'s' * (len(runs) > 1)}" if candidates else ""
    found = {}
    for name, tried in areas.items():
        at_edge = ", where it lies at an edge" if _best(tried) in (min(tried), max(tried)) else ""
        found[name] = Rate(_best(tried), f"a search from {min(tried):g} to {max(tried):g} {seeds}{at_edge}")
    return found


def _best(areas: Mapping[float, float]) -> float:
    """Of several that tie, the middle one."""
    top = max(areas.values())
    tied = sorted(rate for rate, value in areas.items() if value == top or is_tie(value, top))
    inside = [rate for rate in tied if min(areas) < rate < max(areas)] or tied
    return inside[len(inside) // 2]


def _beyond(areas: Mapping[float, float]) -> float | None:
    """With one or two candidates, the user has asked for a choice between just those."""
    best = _best(areas)
    rate = float(f"{best / 3 if best == min(areas) else best * 10 / 3:.1g}")
    is_at_edge = len(areas) > 2 and best in (min(areas), max(areas))
    return rate if is_at_edge and _LOWEST <= rate <= _HIGHEST else None


def _mean_area(runs: list[RunRecord]) -> float:
    if any(run.status != "finished" for run in runs):
        return -math.inf
    curves = by_seed(runs, "eval/return")
    return float(
        area(curves.columns.to_numpy(), curves.to_numpy(), log_axis=ArmDetails.of(runs[0].group).log_axis).mean()
    )


def _checked(rates: Sequence[object], given: object) -> list[float]:
    numbers = [rate for rate in rates if isinstance(rate, int | float) and 0 < rate < math.inf]
    if not numbers or len(numbers) < len(rates):
        raise InputError(f'rates must be "search", or learning rates above 0, not {given!r}.')
    return numbers
