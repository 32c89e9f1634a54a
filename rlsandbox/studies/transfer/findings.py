"""What a family's contrasts come to, in plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from rlsandbox.reports.formatting import interval, listed, number, p_value
from rlsandbox.studies.transfer.contrasts import LINEAR, ArmCurves, Contrast, schemes
from rlsandbox.studies.transfer.measures import Speedup
from rlsandbox.studies.transfer.stored import ArmOutputs

_BOUND_WORDS = {"exact": "", "upper": "at most ", "lower": "at least "}
_PAST = {"helped": "did better than", "hurt": "did worse than"}


def speedup_text(speedup: Speedup) -> str:
    return "-" if speedup.bound == "none" else _BOUND_WORDS[speedup.bound] + interval(*speedup.ratio[:3])


def findings(arms: Sequence[ArmCurves], contrasts: Sequence[Contrast]) -> Iterator[str]:
    """The answers first, and then what qualifies them."""
    contrasts = [contrast for contrast in contrasts if contrast.seeds]
    gains = {contrast.arm: contrast for contrast in contrasts if contrast.baseline is contrast.arm.baseline}
    sharing = [gains[arm] for arm in schemes(arms) if arm in gains]
    pretrained = [gain for arm, gain in gains.items() if arm.details.pretraining]
    if sharing:
        yield _overall("Sharing", sharing)
    if len(sharing) > 1 and any(gain.arm.has_learned for gain in sharing):
        yield _best_scheme(sharing, contrasts)
    if gains:
        yield from _relatedness(gains, contrasts)
    if pretrained:
        samples, unit = max(gain.arm.details.pretraining for gain in pretrained), arms[0].series.group.unit
        cost = f"This leaves out its cost: {samples:,} {unit}s over all training tasks."
        yield f"{_overall('On held-out tasks, pretraining', pretrained)} {cost}"
    for contrast in contrasts:
        is_told = contrast in sharing or contrast in pretrained or contrast.arm.details.role == "unrelated"
        if contrast.baseline.series.group.learner in contrast.arm.details.rivals or (
            contrast in gains.values() and not is_told
        ):
            yield f"{_clause([contrast])}."
    yield from _floors([arm for arm in arms if arm.curves.size and not arm.details.pretraining_only])
    yield from filter(None, map(_disagreement, gains.values()))
    for gain in gains.values():
        if gain.harmed and gain.verdict != "hurt":
            yield f"{gain.arm.name} harmed {listed(gain.harmed)}."
    for arm in arms:
        if chosen := Counter(filter(None, (ArmOutputs.of(run).chosen for run in arm.series.scored))):
            counts = [f"{name} for {count}" for name, count in chosen.most_common()]
            yield f"With the most samples, {arm.name} chose {listed(counts)} of the seeds."
    if any(contrast.seeds == 1 for contrast in contrasts):
        yield "One seed allows no test. Run more before you conclude anything."


def _overall(subject: str, gains: Sequence[Contrast]) -> str:
    verdicts = {gain.verdict for gain in gains}
    outcome = "helped" if "helped" in verdicts else "hurt" if verdicts == {"hurt"} else "was not shown to help"
    outcome = "cannot be judged" if verdicts == {"neither learned"} else outcome
    order = ("helped", "hurt", "not distinguishable", "neither learned")
    alike: dict[tuple[str, str], list[Contrast]] = {}
    for gain in sorted(gains, key=lambda gain: order.index(gain.verdict)):
        alike.setdefault((gain.verdict, gain.baseline.name), []).append(gain)
    return f"{subject} {outcome}: {'; '.join(map(_clause, alike.values()))}."


def _clause(alike: Sequence[Contrast]) -> str:
    """For contrasts with one baseline and one verdict."""
    verdict, baseline = alike[0].verdict, alike[0].baseline.name
    if verdict == "neither learned":
        return f"{listed([each.arm.name for each in alike])} against {baseline} (neither learned)"
    if len(alike) == 1:
        names, size = alike[0].arm.name, f", with a gain in area of {interval(*alike[0].lead()[:3])}"
        if verdict not in _PAST and alike[0].lead().low * alike[0].lead().high > 0:  # or it reads as a contradiction
            size += f" and a corrected p of {p_value(alike[0].p_value)}"
    else:
        names, size = listed([f"{each.arm.name} ({number(each.lead().estimate)})" for each in alike]), " in area"
    unclear = f"{'was' if len(alike) == 1 else 'were'} not distinguishable from"
    return f"{names} {_PAST.get(verdict, unclear)} {baseline}{size}"


def _best_scheme(sharing: Sequence[Contrast], contrasts: Sequence[Contrast]) -> str:
    top = max(sharing, key=lambda gain: np.mean(gain.arm.summary["area"].to_numpy()))
    decided = [{each.arm, each.baseline} for each in contrasts if each.verdict in _PAST]
    others = [gain.arm for gain in sharing if gain is not top]
    behind = [arm.name for arm in others if {arm, top.arm} in decided]
    level = [arm.name for arm in others if arm.name not in behind]
    standing = [
        *([f"ahead of {listed(behind)}"] * bool(behind)),
        *([f"not distinguishable from {listed(level)}"] * bool(level)),
    ]
    size = interval(*top.lead()[:3])
    return f"The best scheme was {top.arm.name}, with a gain in area of {size}. It was {', and '.join(standing)}."


def _relatedness(gains: dict[ArmCurves, Contrast], contrasts: Sequence[Contrast]) -> Iterator[str]:
    """It takes both: to beat the baseline, and to beat the same arm with unrelated tasks."""
    controlled = {each.arm: each for each in contrasts if each.baseline is each.arm.control and each.arm in gains}
    if not controlled:
        yield "Whether relatedness mattered was not tested, as no arm has an unrelated control."
    for arm, control in controlled.items():
        if control.verdict == gains[arm].verdict == "helped":
            outcome = "Relatedness helped"
        elif control.verdict == "helped":
            outcome = f"Relatedness mattered, but not enough to beat {gains[arm].baseline.name}"
        else:
            outcome = "Relatedness was not shown to help"
        yield f"{outcome}: {_clause([control])}."


def _floors(arms: Sequence[ArmCurves]) -> Iterator[str]:
    for floor in dict.fromkeys(floor for arm in arms for floor in arm.floors):
        measured = [arm for arm in arms if floor in arm.floors and arm.details.role != "unrelated"]
        if floor == LINEAR:
            below = [arm.name for arm in measured if arm.summary["area"].mean() <= arm.area(arm.floors[floor])]
        else:
            below = [arm.name for arm in measured if not arm.beats(floor)]
        if below:
            yield f"No better than {floor}{', by area' * (floor == LINEAR)}: {listed(below, most=len(below))}."
    if arms and all(arm.curves.to_numpy().max() < arm.details.threshold for arm in arms):
        best = number(max(arm.curves.to_numpy().max() for arm in arms))
        yield (
            f"No run reached the threshold of {arms[0].details.threshold:g} (the best score was {best}), so there are "
            "no speedups for it. The verdicts do not need them."
        )


def _disagreement(gain: Contrast) -> str:
    ratio, bound = gain.speedup.ratio, gain.speedup.bound
    is_sooner = bound in ("exact", "lower") and (ratio.estimate if gain.verdict == "hurt" else ratio.low) > 1
    is_later = bound in ("exact", "upper") and (ratio.estimate if gain.verdict == "helped" else ratio.high) < 1
    if gain.verdict == "neither learned" or not (
        (is_sooner and gain.verdict != "helped") or (is_later and gain.verdict != "hurt")
    ):
        return ""
    speedup = speedup_text(gain.speedup)
    return (
        f"The measures disagree on {gain.arm.name}: it reached {gain.arm.details.threshold:g} "
        f"{'sooner' if is_sooner else 'later'} than {gain.baseline.name}, with a speedup of {speedup}, "
        f'but by area the verdict is "{gain.verdict}". The area decides.'
    )
