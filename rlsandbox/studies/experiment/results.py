"""The results of an `Experiment`: who is ahead, how sure that is, and the figures that show it."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.reports import formatting, statistics
from rlsandbox.reports.bounds import bounds_of
from rlsandbox.reports.learning_results import LearningResults, TrainingOutputs, final_scores, last
from rlsandbox.reports.report import Chart, ReportTable
from rlsandbox.reports.series import Series
from rlsandbox.reports.statistics import ALPHA, Bounds, Difference
from rlsandbox.studies.experiment.stored import AgentDetails, AgentOutputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rlsandbox.reports.curves import CurveOptions

_ALL_PAIRS_UP_TO = 6
"""With more agents than this, a report lists only the pairs that include the leader."""
_ROUGH = " With under 10 seeds a bootstrap is rough: its intervals are too narrow."

ScoreRanges = Mapping[str, tuple[float, float]]


class Results(LearningResults):
    study = "experiment"

    @property
    def measures(self) -> list[str]:
        tags = dict.fromkeys(tag for series in self.series for run in series.runs for tag in run.metrics.series)
        names = [tag.removeprefix("eval/") for tag in tags if tag.startswith("eval/")]
        return [name for name in names if name not in ("return", "regret")]

    def differences(self) -> pd.DataFrame:
        """For each env and pair of agents: the difference in the last evaluation, and Holm's corrected p-value."""
        rows = [
            (env, *pair, "differ" if pair.p_value < ALPHA else "not distinguishable")
            for env, scores in self._scores().items()
            if env not in self._envs_with_fixed_luck()
            for pair in statistics.pairwise_differences(scores)
        ]
        columns = ["env", "agent", "other", "difference", "ci_low", "ci_high", "p_value", "verdict"]
        return pd.DataFrame(rows, columns=columns)

    def aggregate(self, score_ranges: ScoreRanges | None = None) -> pd.DataFrame:
        """Each agent's interquartile mean of normalised scores over all envs, with a stratified bootstrap.

        An env's scores are scaled from its `score_ranges` entry. By default 0 is the worst last evaluation
        of any run on it, and 1 is its optimum where that is known, or else the best run's.
        """
        scores = self._scores()
        ranges = {env: self._default_range(env, scores[env]) for env in scores} | dict(score_ranges or {})
        if faulty := [env for env, (low, high) in (score_ranges or {}).items() if env not in scores or low >= high]:
            raise InputError(f"score_ranges[{faulty[0]!r}] must name an env here, and give (low, high) in that order.")
        rows = []
        for agent in self._agents_on_every_env():
            scaled = [(scores[env][agent] - low) / (high - low) for env, (low, high) in ranges.items()]
            rows.append((agent, *statistics.interquartile_mean(scaled)))
        return self._over_all_envs(rows, ["agent", "iqm"])

    def improvement(self, agent: str | None = None) -> pd.DataFrame:
        """The probability that a run of one agent beats a run of another: for all pairs, or for `agent`'s."""
        by_env, agents = list(self._scores().values()), self._agents_on_every_env()
        pairs = itertools.combinations(agents, 2) if agent is None else [(agent, o) for o in agents if o != agent]
        rows = [
            (*pair, *statistics.probability_of_improvement(*([env[name] for env in by_env] for name in pair)))
            for pair in pairs
        ]
        return self._over_all_envs(rows, ["agent", "other", "probability"])

    def plot(self, tag: str = "eval/return", *, seconds: bool = False, **options: Unpack["CurveOptions"]) -> "Figure":
        """Curves for any logged tag, a panel for each env. `seconds` plots against training time.

        `agents` and `envs` choose by label, and `ax` takes your own axes. `smooth` averages each seed over that many
        points. `band` is "t", "bootstrap", "quartiles" or "seeds".
        """
        from rlsandbox.reports.curves import Curves
        from rlsandbox.studies.experiment.figures import learning_curves

        return learning_curves(self.series, tag, Curves(**options), seconds=seconds)

    def report(self, out: str | Path | None = None, *, for_papers: bool = True) -> Path:
        from rlsandbox.studies.experiment import value_maps

        if out is None and len(self.folders) == 1:
            value_maps.write_to_tensorboard(self.series)
        return super().report(out, for_papers=for_papers)

    def title(self) -> str:
        agents, envs = (
            list(dict.fromkeys(names)) for names in zip(*((s.learner, s.problem) for s in self.series), strict=True)
        )
        return f"{formatting.listed(agents, 3)} on {formatting.listed(envs, 3)}"

    def findings(self) -> list[str]:
        sentences = []
        for env, scores in self._scores().items():
            group = self.find(env, next(iter(scores))).group
            sentences.append(f"{env}: {_ranking('ends with', scores, bounds_of(group, 'eval/return'))}")
            if other := AgentDetails.of(group).evaluated_on:
                sentences.append(f"{env}: evaluation is on its eval_env, {other}. Training returns are not.")
            earned = {
                s.learner: np.array([TrainingOutputs.of(run).train_return for run in s.scored])
                for s in self.series
                if s.problem == env and s.learner in scores
            }
            if len(earned) > 1 and all(np.isfinite(values).all() and len(values) > 1 for values in earned.values()):
                ranking = _ranking("earns", earned, bounds_of(group, "train/episode_return"))
                sentences.append(f"{env}, while learning: {ranking}")
        if unranked := [f"{s.learner} on {s.problem}" for s in self.series if s.scored and not _has_learned(s)]:
            sentences.append(f"Not ranked, for lack of any update: {formatting.listed(unranked)}.")
        for row in self.summary().query("capped > 0").to_dict("records"):
            series = self.find(row["env"], row["agent"])
            least = series.group.identity["evaluation"]["cap"]
            caps = sorted({AgentOutputs.of(run).cap or least for run in series.scored if last(run, "capped")})
            cap = f"{caps[0]:,}" + (f" to {caps[-1]:,}" if len(caps) > 1 else "")
            sentences.append(
                f"{row['agent']} on {row['env']}: {row['capped']:.0%} of the last evaluation's episodes never "
                f"ended and were capped at {cap} steps, so its mean depends on that cap."
            )
        return sentences

    def main_table(self) -> ReportTable:
        summary = self.summary()
        cells = summary[["env", "agent", "seeds"]].copy()
        cells["last evaluation"] = list(map(formatting.interval, summary["mean"], summary.ci_low, summary.ci_high))
        cells["median"] = summary["median"].map(formatting.number)
        for name in self.measures:
            columns = summary[name], summary[f"{name}_ci_low"], summary[f"{name}_ci_high"]
            cells[name] = list(map(formatting.interval, *columns))
        cells["training return"] = list(
            map(formatting.interval, summary.train_return, summary.train_ci_low, summary.train_ci_high)
        )
        if summary.regret.notna().any():
            cells["regret"] = summary.regret.map(formatting.number)
        if (summary.capped > 0).any():
            cells["capped"] = summary.capped.map(lambda share: "-" if np.isnan(share) else f"{share:.0%}")
        for count in ("failed", "unfinished"):
            if summary[count].any():
                cells[count] = summary[count]
        caption = (
            "Means over seeds with 95% t intervals: the greedy policy's return at the last evaluation, and the "
            "return of all training episodes, exploration included. The median is of the last evaluation."
        )
        return ReportTable("Results", caption, cells)

    def other_tables(self) -> list[ReportTable]:
        aggregate = self.aggregate()
        if len(self.series) < 2 or aggregate.empty:
            return []
        leader = str(aggregate.agent.iloc[int(aggregate.iqm.argmax())]) if len(aggregate) > _ALL_PAIRS_UP_TO else None
        pairs, chances = self.differences(), self.improvement(leader)
        if leader:
            pairs = pairs[(pairs.agent == leader) | (pairs.other == leader)]
        rough = _ROUGH if aggregate.rough.any() else ""
        found = [
            ReportTable(
                "Pairwise differences",
                "In the last evaluation, by Welch's test. The p-values are Holm-corrected within an env; the 95% "
                "intervals are not.",
                _with_interval(pairs, ["env", "agent", "other"], "difference").assign(
                    p=pairs.p_value.map(formatting.p_value), verdict=pairs.verdict
                ),
            ),
            ReportTable(
                "Probability of improvement",
                f"The chance that a run of the agent beats a run of the other, with a 95% bootstrap interval.{rough}",
                _with_interval(chances, ["agent", "other"], "probability"),
            ),
            ReportTable(
                "Interquartile mean",
                "Of normalised scores: 0 is the worst run on an env, and 1 its optimum, or the best run where that "
                f"is unknown. The 95% interval is a bootstrap stratified by env.{rough}",
                _with_interval(aggregate, ["agent"], "iqm"),
            ),
        ]
        return [table for table in found if not table.cells.empty]

    def charts(self) -> list[Chart]:
        from rlsandbox.studies.experiment import figures, value_maps

        band = "Mean over seeds with its 95% t interval."
        charts = [Chart("evaluation", f"The greedy policy's return. {band}", self.plot())]
        if any("train/episode_return" in run.metrics for series in self.series for run in series.runs):
            charts.append(
                Chart("training", f"The return of training episodes. {band}", self.plot("train/episode_return"))
            )
        for number, name in enumerate(self.measures, 1):
            charts.append(Chart(f"measure-{number}", f"Evaluation: {name}. {band}", self.plot(f"eval/{name}")))
        if figure := figures.sensitivity(self.series):
            charts.append(Chart("sensitivity", f"The last evaluation against each setting of the grid. {band}", figure))
        return charts + value_maps.charts(self.series)

    def _scores(self) -> dict[str, dict[str, np.ndarray]]:
        """Of the agents that can be ranked. One that never learned would win or lose by its first weights."""
        scores: dict[str, dict[str, np.ndarray]] = {}
        for series in self.series:
            if _has_learned(series):
                scores.setdefault(series.problem, {})[series.learner] = final_scores(series)
        return {env: statistics.with_ties(by_agent) for env, by_agent in scores.items()}

    def _envs_with_fixed_luck(self) -> set[str]:
        return {series.problem for series in self.series if series.group.has_fixed_luck}

    def _over_all_envs(self, rows: list[Any], first_columns: list[str]) -> pd.DataFrame:
        frame = pd.DataFrame(rows, columns=[*first_columns, "ci_low", "ci_high", "rough"])
        return frame.assign(ci_low=np.nan, ci_high=np.nan) if self._envs_with_fixed_luck() else frame

    def _agents_on_every_env(self) -> list[str]:
        by_env = list(self._scores().values())
        return [agent for agent in (by_env[0] if by_env else ()) if all(agent in env for env in by_env)]

    def _default_range(self, env: str, scores: dict[str, np.ndarray]) -> tuple[float, float]:
        pooled = np.concatenate(list(scores.values()))
        optimum = AgentOutputs.of(self.find(env, next(iter(scores))).scored[0]).optimum
        high = pooled.max() if optimum is None else optimum
        return (pooled.min() if not statistics.is_tie(pooled.min(), high) and pooled.min() < high else high - 1), high


def _has_learned(series: Series) -> bool:
    return any(not TrainingOutputs.of(run).never_updated for run in series.scored)


def _ranking(verb: str, scores: dict[str, np.ndarray], bounds: Bounds) -> str:
    scores = statistics.with_ties(scores)
    leader = max(scores, key=lambda name: scores[name].mean())
    opening = f"{leader} {verb} {formatting.interval(*statistics.t_interval(scores[leader], bounds)[:3])}"
    if bounds is statistics.NO_INTERVAL:
        return f"{opening}. There is no interval and no test, as the env ignores its seed."
    pairs = [pair for pair in statistics.pairwise_differences(scores) if leader in (pair.first, pair.second)]

    def others(chosen: list[Difference]) -> str:
        return formatting.listed([pair.second if pair.first == leader else pair.first for pair in chosen])

    clauses = [
        f"{phrase} {others(chosen)}"
        for phrase, chosen in (
            ("ahead of", [pair for pair in pairs if pair.p_value < ALPHA]),
            ("not distinguishable from", [pair for pair in pairs if pair.p_value >= ALPHA]),
            ("with too few seeds to compare it with", [pair for pair in pairs if np.isnan(pair.p_value)]),
        )
        if chosen
    ]
    return f"{opening}{', ' if clauses else ''}{', and '.join(clauses)}."


def _with_interval(frame: pd.DataFrame, labels: list[str], estimate: str) -> pd.DataFrame:
    return frame[labels].assign(
        **{estimate: list(map(formatting.interval, frame[estimate], frame.ci_low, frame.ci_high))}
    )
