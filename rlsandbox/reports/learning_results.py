"""The frames of any study whose runs have a learning curve."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from rlsandbox.agents.base import Agent
from rlsandbox.agents.storage import load_agent
from rlsandbox.core.errors import InputError
from rlsandbox.records.archive import read_archive
from rlsandbox.records.run_folder import Outputs, RunRecord
from rlsandbox.reports.statistics import t_interval
from rlsandbox.reports.study_results import Series, StudyResults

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
        columns = ["env", "agent", "seed", "task", "episode", "step", "return", "length"]
        return pd.concat(frames, ignore_index=True)[columns] if frames else pd.DataFrame(columns=columns)

    def summary(self) -> pd.DataFrame:
        """A row for each env and agent: the last evaluation over seeds, with its 95% t interval."""
        measures = self.measures
        return pd.DataFrame([self._summarise(series) | _measured(series, measures) for series in self.series])

    def agent(
        self, env: str, agent: str, seed: int = 0, agent_class: type[Agent] | Agent | None = None, *, task: int = 0
    ) -> Agent:
        """A trained agent. `task` picks among separate networks. For a class of your own, pass it."""
        runs = {run.seed: run for run in self.find(env, agent).having("finished")}
        if seed not in runs:
            raise InputError(f"{agent} on {env} has no finished run with seed {seed}. Finished: {list(runs)}.")
        return load_agent(runs[seed].folder.model(task), agent_class or self.prototypes.get(agent))

    def csv_files(self) -> dict[str, pd.DataFrame]:
        return {"curves.csv": self.curves(), "summary.csv": self.summary()}

    def _summarise(self, series: Series) -> dict[str, Any]:
        runs = series.scored
        mean = t_interval(final_scores(series))
        train = t_interval([TrainingOutputs.of(run).train_return for run in runs])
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
        values = [row.get(f"eval/{name}", np.nan) for row in last_rows]
        columns |= dict(zip((name, f"{name}_ci_low", f"{name}_ci_high"), t_interval(values)[:3], strict=True))
    return columns


def last(run: RunRecord, tag: str) -> float:
    return run.metrics.series[tag][-1][1] if tag in run.metrics else np.nan


def final_scores(series: Series) -> np.ndarray:
    """The last evaluation of each seed, never the best."""
    return np.array([last(run, "eval/return") for run in series.scored])


def by_seed(runs: list[RunRecord], tag: str) -> pd.DataFrame:
    """A row for each seed, and a column for each position that at least half of them logged."""
    rows = {run.seed: dict(run.metrics.series[tag]) for run in runs if tag in run.metrics}
    return pd.DataFrame.from_dict(rows, orient="index").sort_index(axis=1).dropna(axis=1, thresh=(len(rows) + 1) // 2)
