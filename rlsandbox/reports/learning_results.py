"""The frames of any study whose runs have a learning curve."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from rlsandbox.agents.base import Agent
from rlsandbox.agents.storage import load_agent
from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.records.archive import read_archive
from rlsandbox.records.metrics import aligned
from rlsandbox.records.run_folder import Outputs, RunRecord
from rlsandbox.reports.series import Series
from rlsandbox.reports.statistics import is_tie, t_interval
from rlsandbox.reports.study_results import StudyResults

_CURVE_TAGS = {"eval_return": "eval/return", "regret": "eval/regret", "capped": "capped"}


class TrainingOutputs(Outputs):
    train_return: float = np.nan
    """The mean return of all training episodes. NaN where there were none."""
    never_updated: bool = False
    """Whether the budget ended before the network's first update."""


class LearningResults(StudyResults):
    csv_names: ClassVar[tuple[str, ...]] = ("curves.csv", "summary.csv")
    prototypes: dict[str, Agent] = {}  # noqa: RUF012 (replaced, never changed)
    """The user's agents by label, where these results come straight from their study."""

    @property
    def measures(self) -> list[str]:
        """What was logged as `eval/<name>` beside the return: success, and the user's own."""
        return []

    def curves(self, *, seconds: bool = False) -> pd.DataFrame:
        """A row for each evaluation of each run. `seconds` adds the training time, which is not repeatable."""
        tags = _CURVE_TAGS | {name: f"eval/{name}" for name in self.measures}
        names = ["step", "episode", *tags, *(["seconds"] if seconds else [])]
        rows = []
        for series in self.series:
            for run in series.runs:
                if run.status != "failed":
                    logged = [dict(run.metrics.series.get(tags.get(name, name), [])) for name in names]
                    rows += [
                        (series.problem, series.learner, run.seed, *(tag.get(position, np.nan) for tag in logged))
                        for position in run.metrics.positions("eval/return").tolist()
                    ]
        frame = pd.DataFrame(rows, columns=["env", "agent", "seed", *names])
        return frame.astype({"seed": int, "step": int, "episode": int})

    def episodes(self) -> pd.DataFrame:
        """A row for each training episode of each finished run. `step` is the step that ended it."""
        frames = []
        for series in self.series:
            for run in series.having("finished"):
                if run.folder.episodes.exists():
                    log = read_archive(run.folder.episodes)
                    labels = {"env": series.problem, "agent": series.learner, "seed": run.seed}
                    frames.append(pd.DataFrame({**labels, "episode": np.arange(1, len(log["step"]) + 1), **log}))
                elif series.group.unit != "sample":
                    raise InputError(f"{run.folder.episodes} has been deleted, so the episodes would be incomplete.")
        columns = ["env", "agent", "seed", "task", "episode", "step", "return", "length"]
        return pd.concat(frames, ignore_index=True)[columns] if frames else pd.DataFrame(columns=columns)

    def summary(self) -> pd.DataFrame:
        """A row for each env and agent: the last evaluation over seeds, with its 95% t interval."""
        measures = self.measures
        return pd.DataFrame([self._summarise(series) | _measured(series, measures) for series in self.series])

    def steps_to(self, threshold: float, tag: str = "eval/return", *, below: bool = False) -> pd.DataFrame:
        """A row for each env and agent: the env steps until `tag` is first at `threshold` or above it, or `below`.

        A run that never gets there is `censored`. It counts as infinite in the `median`, and as its whole length in
        the `mean`, which is then too low.
        """
        if not isinstance(threshold, numbers.Real) or not math.isfinite(threshold):
            raise InputError(f"threshold must be a number, not {threshold!r}.")
        require_tag(self.series, tag)
        rows = []
        for series in self.series:
            runs = [run for run in series.scored if tag in run.metrics]
            steps = np.array([_first_step_at(run, tag, threshold, below=below) for run in runs])
            ends = np.array([last(run, "step") for run in runs])
            mean = t_interval(np.minimum(steps, ends), (0, ends.max(initial=0)))
            is_all_censored = np.isinf(steps).all()  # the budget would then pass for an exact figure
            if is_all_censored or series.group.has_fixed_luck:
                mean = mean._replace(low=np.nan, high=np.nan)
            median = np.median(steps) if runs else np.nan
            rows.append((series.problem, series.learner, len(runs), int(np.isinf(steps).sum()), median, *mean[:3]))
        return pd.DataFrame(rows, columns=["env", "agent", "seeds", "censored", "median", "mean", "ci_low", "ci_high"])

    def agent(
        self,
        env: str,
        agent: str,
        seed: int = 0,
        agent_class: type[Agent] | Agent | None = None,
        *,
        task: int = 0,
        step: int | None = None,
    ) -> Agent:
        """A trained agent. `task` picks among separate networks. For a class of your own, pass it.

        After `keep="all"`, `step` picks the agent of an earlier evaluation, by the `step` in `curves()`.
        """
        runs = {run.seed: run for run in self.find(env, agent).having("finished")}
        if seed not in runs:
            raise InputError(f"{agent} on {env} has no finished run with seed {seed}. Finished: {list(runs)}.")
        path = runs[seed].folder.model(task, None if step is None else _kept_step(runs[seed], step))
        if not path.exists():
            raise InputError(f"There is no agent at {path}: it was deleted or never saved. Its scores are kept.")
        return load_agent(path, agent_class or self.prototypes.get(agent))

    def csv_files(self) -> dict[str, pd.DataFrame]:
        return {"curves.csv": self.curves(), "summary.csv": self.summary()}

    def _summarise(self, series: Series) -> dict[str, Any]:
        runs = series.scored
        mean = series.interval("eval/return", final_scores(series))
        train = series.interval("train/episode_return", [TrainingOutputs.of(run).train_return for run in runs])
        return {
            "env": series.problem,
            "agent": series.learner,
            "seeds": len(series.having("finished")),
            "mean": mean.estimate,
            "ci_low": mean.low,
            "ci_high": mean.high,
            "median": np.median(final_scores(series)) if runs else np.nan,
            "regret": t_interval([last(run, "eval/regret") for run in runs]).estimate,
            "capped": t_interval([last(run, "capped") for run in runs]).estimate,
            "train_return": train.estimate,
            "train_ci_low": train.low,
            "train_ci_high": train.high,
            "failed": len(series.having("failed")),
            "unfinished": len(series.having("unfinished")),
            "engine": series.engine,
        }


def _measured(series: Series, measures: list[str]) -> dict[str, float]:
    """At the last evaluation, over the seeds that have each measure there."""
    columns: dict[str, float] = {}
    last_rows = [list(run.metrics.by_position().values())[-1] for run in series.scored if measures]
    for name in measures:
        interval = series.interval(f"eval/{name}", [row.get(f"eval/{name}", np.nan) for row in last_rows])
        columns |= dict(zip((name, f"{name}_ci_low", f"{name}_ci_high"), interval[:3], strict=True))
    return columns


def require_tag(all_series: Sequence[Series], tag: str) -> None:
    known = {name for series in all_series for run in series.runs for name in run.metrics.series if "/" in name}
    if known and tag not in known:
        raise InputError(f"no run logged {tag!r}. {suggestion(tag, sorted(known))}")


def _first_step_at(run: RunRecord, tag: str, threshold: float, *, below: bool) -> float:
    steps = dict(run.metrics.series["step"])
    for position, value in run.metrics.series[tag]:
        if is_tie(value, threshold) or (value < threshold if below else value > threshold):
            return steps[position]
    return math.inf


def _kept_step(run: RunRecord, step: int) -> int | None:
    """None for the last evaluation's, whose agent is the trained one."""
    steps = dict(run.metrics.series["step"])
    evaluated = [int(steps[position]) for position in run.metrics.positions("eval/return").tolist()]
    if step not in evaluated:
        raise InputError(f"seed {run.seed} was not evaluated at step {step!r}. Its evaluations were at {evaluated}.")
    if step != evaluated[-1] and run.group.identity.get("keep") != "all":
        raise InputError('only the last agent was saved. To have one for each evaluation, run with keep="all".')
    return None if step == evaluated[-1] else int(step)


def last(run: RunRecord, tag: str) -> float:
    return run.metrics.series[tag][-1][1] if tag in run.metrics else np.nan


def final_scores(series: Series) -> np.ndarray:
    """The last evaluation of each seed, never the best."""
    return np.array([last(run, "eval/return") for run in series.scored])


def by_seed(runs: list[RunRecord], tag: str) -> pd.DataFrame:
    """A row for each seed, and a column for each position that at least half of them logged."""
    logged = [run for run in runs if tag in run.metrics]
    positions, values = aligned([run.metrics for run in logged], tag)
    is_common = np.count_nonzero(~np.isnan(values), axis=0) >= len(logged) / 2
    return pd.DataFrame(values[:, is_common], [run.seed for run in logged], positions[is_common])
