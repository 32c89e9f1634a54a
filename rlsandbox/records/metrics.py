"""The numbers that one run logs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Metrics:
    """A series of (position, value) for each tag. A position is a step, an episode, a sample count or a fold."""

    series: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    def add(self, position: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.series.setdefault(tag, []).append((position, float(value)))

    def __contains__(self, tag: str) -> bool:
        return tag in self.series

    def positions(self, tag: str) -> np.ndarray:
        return np.array([position for position, _ in self.series.get(tag, [])], dtype=np.int64)

    def values(self, tag: str) -> np.ndarray:
        return np.array([value for _, value in self.series.get(tag, [])], dtype=float)

    def by_position(self) -> dict[int, dict[str, float]]:
        rows: dict[int, dict[str, float]] = {}
        for tag, points in self.series.items():
            for position, value in points:
                rows.setdefault(position, {})[tag] = value
        return dict(sorted(rows.items()))

    def rows(self) -> Iterator[tuple[int, str, float, int]]:
        """The step, tag, value and episode of each number, less the run's own bookkeeping."""
        steps, episodes = (dict(self.series.get(name, [])) for name in ("step", "episode"))
        for tag, points in self.series.items():
            for position, value in points if "/" in tag else ():
                yield int(steps.get(position, position)), tag, value, int(episodes.get(position, 0))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {tag: np.array(points, dtype=float) for tag, points in self.series.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Metrics":
        columns = {tag: (points[:, 0].astype(int).tolist(), points[:, 1].tolist()) for tag, points in arrays.items()}
        return cls({tag: list(zip(*both, strict=True)) for tag, both in columns.items()})


def count_silence_as_failure(runs: Sequence[Metrics]) -> None:
    """Some envs only speak of success when it is so. A mean over the runs that heard of it would be too high."""
    if any("eval/success" in metrics for metrics in runs):
        for metrics in runs:
            heard = dict(metrics.series.get("eval/success", []))
            if evaluations := metrics.series.get("eval/return"):
                metrics.series["eval/success"] = [(position, heard.get(position, 0.0)) for position, _ in evaluations]


def aligned(runs: Sequence[Metrics], tag: str) -> tuple[np.ndarray, np.ndarray]:
    """The positions, and [runs, positions] values with NaN where a run logged none."""
    own = [metrics.positions(tag) for metrics in runs]
    positions = np.unique(np.concatenate([np.empty(0, np.int64), *own]))
    values = np.full((len(runs), len(positions)), np.nan)
    for row, metrics, logged in zip(values, runs, own, strict=True):
        row[np.searchsorted(positions, logged)] = metrics.values(tag)
    return positions, values
