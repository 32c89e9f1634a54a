"""TensorBoard cannot average seeds, so each job gets a run named `mean`, with bands and its HParams row."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlsandbox.records.chart_tags import SEED_COUNT, band_chart, band_tags, comparison_tag, detail_tag
from rlsandbox.records.events import EventFile, event_files, has_scalars, stamp_of
from rlsandbox.records.manifest import Group
from rlsandbox.records.metrics import Metrics, aligned, count_silence_as_failure
from rlsandbox.records.run_folder import RunRecord, mean_folder
from rlsandbox.reports.bounds import bounds_of
from rlsandbox.reports.statistics import t_intervals


def mean_is_current(root: Path, group: Group, records: Sequence[RunRecord]) -> bool:
    folder = mean_folder(root, group)
    if not _has_mean(records) and not event_files(folder):
        return True
    return has_scalars(folder, _stamp(group, records))


def write_mean_run(root: Path, group: Group, records: Sequence[RunRecord]) -> None:
    """Over the finished seeds. With a failed one there is no mean: the survivors would flatter it."""
    if mean_is_current(root, group, records):
        return
    finished = [Metrics(dict(record.metrics.series)) for record in records if record.status == "finished"]
    count_silence_as_failure(finished)
    means, bands = _means_and_bands(group, finished)
    if not _has_mean(records):
        # The fast loader drops a tag's points only for a new one at or before them.
        means, bands = Metrics({tag: [(points[0][0], math.nan)] for tag, points in means.series.items()}), []
    # Not a setting: an open TensorBoard keeps the first settings that it read for a run.
    means.add(0, {SEED_COUNT: len(finished)})
    stamp = _stamp(group, records)
    with EventFile(mean_folder(root, group), stamp=stamp) as events:
        # TensorBoard averages rows that share an id, also across the folders under one logdir.
        trial = f"{group.folder} {stamp[:6]}"
        events.hparams(trial, {"env": group.problem, "agent": group.learner}, group.identity.get("settings", {}))
        if bands:
            events.band_charts(bands)
        for position, row in means.by_position().items():
            events.scalars(position, row)


def _has_mean(records: Sequence[RunRecord]) -> bool:
    statuses = {record.status for record in records}
    return "finished" in statuses and "failed" not in statuses


def _stamp(group: Group, records: Sequence[RunRecord]) -> str:
    finished = {record.seed: record.metrics for record in records if record.status == "finished"}
    numbers = hashlib.sha256()
    for seed in sorted(finished):
        for tag, points in sorted(finished[seed].to_arrays().items()):
            numbers.update(f"{seed} {tag} {len(points)}".encode() + points.tobytes())
    bounds = {tag: bounds_of(group, tag) for tag in {tag for metrics in finished.values() for tag in metrics.series}}
    names = group.label, group.headline, comparison_tag(group)
    return stamp_of(group.identity, names, bounds, _has_mean(records), numbers.hexdigest())


def _means_and_bands(group: Group, runs: Sequence[Metrics]) -> tuple[Metrics, list[str]]:
    """Every curve of the mean run, and the names of its band charts."""
    means, bands = Metrics(), []
    for tag in dict.fromkeys(tag for metrics in runs for tag in metrics.series if "/" in tag):
        positions, values = aligned(runs, tag)
        mean, low, high = t_intervals(values, bounds_of(group, tag))
        columns = {tag: mean, detail_tag(group, tag): mean}
        if tag == group.headline:
            columns[comparison_tag(group)] = mean
        if (tag.startswith("eval/") or tag == "train/episode_return") and len(runs) > 1:
            low, high = np.fmin(low, mean), np.fmax(high, mean)
            bands.append(band_chart(group, tag))
            for names in band_tags(tag), band_tags(band_chart(group, tag)):
                columns |= dict(zip(names, (mean, low, high), strict=True))
        for name, column in columns.items():
            means.series[name] = list(zip(positions.tolist(), column.tolist(), strict=True))
    return means, bands
