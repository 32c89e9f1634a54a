"""TensorBoard cannot average seeds, so each job gets a run named `mean`, with bands and its HParams row."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlsandbox.core.fingerprints import digest
from rlsandbox.records.events import EventFile, band_tags, event_files
from rlsandbox.records.manifest import Group
from rlsandbox.records.metrics import Metrics, count_silence_as_failure
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.reports.statistics import t_intervals


def mean_folder(root: Path, group: Group) -> Path:
    return root / group.folder / "mean"


def clear_mean_run(root: Path, group: Group) -> None:
    for path in event_files(mean_folder(root, group)):
        path.unlink()


def write_mean_run(root: Path, group: Group, records: Sequence[RunRecord]) -> None:
    """Over the finished seeds. With a failed one there is no mean: the survivors would flatter it."""
    finished = [record.metrics for record in records if record.status == "finished"]
    if not finished or any(record.status == "failed" for record in records):
        clear_mean_run(root, group)
        return
    count_silence_as_failure(finished)
    means, banded = Metrics(), []
    for tag in dict.fromkeys(tag for metrics in finished for tag in metrics.series if "/" in tag):
        positions, values = _aligned(finished, tag)
        mean, low, high = t_intervals(values)
        columns = {tag: mean}
        if (tag.startswith("eval/") or tag == "train/episode_return") and len(finished) > 1:
            banded.append(tag)
            columns |= dict(zip(band_tags(tag), (mean, np.fmin(low, mean), np.fmax(high, mean)), strict=True))
        for name, column in columns.items():
            means.series[name] = list(zip(positions.tolist(), column.tolist(), strict=True))
    with EventFile(mean_folder(root, group)) as events:
        settings = group.identity.get("settings", {})
        # TensorBoard averages rows that share an id, also across the folders under one logdir.
        trial = f"{group.folder} {digest(group.identity, group.seeds)[:6]}"
        events.hparams(trial, {**settings, "env": group.problem, "agent": group.learner, "seeds": len(finished)})
        if banded:
            events.band_charts(banded)
        for position, row in means.by_position().items():
            events.scalars(position, row)


def _aligned(runs: Sequence[Metrics], tag: str) -> tuple[np.ndarray, np.ndarray]:
    """The positions, and [runs, positions] values with NaN where a run logged none."""
    own = [metrics.positions(tag) for metrics in runs]
    positions = np.unique(np.concatenate(own))
    values = np.full((len(runs), len(positions)), np.nan)
    for row, metrics, logged in zip(values, runs, own, strict=True):
        row[np.searchsorted(positions, logged)] = metrics.values(tag)
    return positions, values
