"""TensorBoard event files: a view of the run folders, rewritten from them whenever it could be stale.

A file is never appended to after a restart. It is replaced, so each step appears once in every reader,
whether or not that reader honours purges. The old file is emptied, not deleted: TensorBoard's Python loader
waits for ever on a file that has gone, but moves on from an empty one.
"""

import hashlib
import json
import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rlsandbox.records.chart_tags import band_tags, seed_tag
from rlsandbox.records.files import partial_path
from rlsandbox.records.manifest import Group

_LAYOUT_VERSION = 1
"""Raise it when the same runs should get other events. Stored ones then count as stale."""
_KEEP_EMPTIED_SECONDS = 600
"""Long enough for an open TensorBoard to move on. Not for ever, since its fast loader holds every file open."""
_LIVE_MARK, _HIDDEN_MARK = "tfevents", "hidden"
"""Both loaders read any file with the first in its name."""


def event_files(folder: Path, purpose: str = "*") -> list[Path]:
    return sorted(folder.glob(f"events.out.{_LIVE_MARK}.*.rlsandbox-{purpose}"))


def stamp_of(*sources: Any) -> str:
    """Names what a file's events were made from, so that staleness shows without reading them."""
    return hashlib.sha256(json.dumps([_LAYOUT_VERSION, *sources], sort_keys=True).encode()).hexdigest()[:12]


def has_scalars(folder: Path, stamp: str) -> bool:
    return any(path.stat().st_size for path in folder.glob(f"events.out.{_LIVE_MARK}.*.{stamp}.rlsandbox-scalars"))


class EventFile:
    """The one event file for `purpose` in a folder. It replaces the earlier one.

    A `live` file does so at once, and can be read as it grows. Any other does so when it is closed, so that a
    crash leaves no part of it to pass for the whole. `copies` gives tags a second name.
    """

    def __init__(
        self,
        folder: Path,
        purpose: str = "scalars",
        *,
        stamp: str = "0",
        live: bool = False,
        copies: Mapping[str, str] | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._purpose, self._live, self._copies = purpose, live, copies or {}
        # Readers take files in name order, so a replacement must sort after what it replaces.
        self._path = folder / f"events.out.{_LIVE_MARK}.{time.time():.6f}.{stamp}.rlsandbox-{purpose}"
        self._draft = partial_path(folder / purpose)
        if live:
            self._empty_earlier_files()
        else:
            self._draft.unlink(missing_ok=True)
        self._records = RecordWriter((self._path if live else self._draft).open("wb"))
        self._write(file_version="brain.Event:2")
        if purpose == "scalars":  # tells a TensorBoard that is already open to forget the old file
            self._write(step=0, session_log=SessionLog(status=SessionLog.START))

    def __enter__(self) -> "EventFile":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._records.close()
            self._draft.unlink(missing_ok=True)

    def close(self) -> None:
        self._records.close()
        if not self._live:
            self._empty_earlier_files()
            self._draft.replace(self._path)

    def flush(self) -> None:
        self._records.flush()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Tags without a slash are the run's own bookkeeping, and are left out."""
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if "/" in tag]
        entries += [
            Summary.Value(tag=copy, simple_value=values[tag]) for tag, copy in self._copies.items() if tag in values
        ]
        self._write(step=step, summary=Summary(value=entries))

    def image(self, tag: str, encoded: bytes, width: int, height: int) -> None:
        """A PNG, or a GIF, which TensorBoard plays."""
        image = Summary.Image(encoded_image_string=encoded, width=width, height=height, colorspace=3)
        self._write(summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def hparams(self, trial: str, labels: Mapping[str, str], settings: Mapping[str, Any]) -> None:
        """A row of the HParams tab, which cannot sort a column of both numbers and text.

        Any other row under the logdir may give a setting the other type, so each type has a column of its own.
        """
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        numbers = {name: value for name, value in settings.items() if _is_number(value)}
        texts = {f"{name} (text)": str(value) for name, value in settings.items() if name not in numbers}
        self._write(summary=hparams_pb({**numbers, **texts, **labels}, trial_id=trial))

    def band_charts(self, tags: Iterable[str]) -> None:
        """Lay out the Custom Scalars tab: for each tag, the mean over seeds inside its interval."""
        from tensorboard.plugins.custom_scalar import layout_pb2, metadata
        from tensorboard.util.tensor_util import make_tensor_proto

        charts = []
        for tag in tags:
            mean, low, high = band_tags(tag)
            series = layout_pb2.MarginChartContent.Series(value=mean, lower=low, upper=high)
            charts.append(layout_pb2.Chart(title=tag, margin=layout_pb2.MarginChartContent(series=[series])))
        # One category: merging the runs' layouts, TensorBoard loses charts of any that the first run lacks.
        layout = layout_pb2.Layout(category=[layout_pb2.Category(title="Mean and 95% interval", chart=charts)])
        entry = Summary.Value(
            tag=metadata.CONFIG_SUMMARY_TAG,
            metadata=metadata.create_summary_metadata(),
            tensor=make_tensor_proto(layout.SerializeToString()),
        )
        self._write(summary=Summary(value=[entry]))

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _empty_earlier_files(self) -> None:
        for path in event_files(self._path.parent, self._purpose):
            status = path.lstat()
            if status.st_size:
                path.unlink()  # truncating would reach through a link, into a backup or another file
                path.touch()
            elif time.time() - status.st_mtime > _KEEP_EMPTIED_SECONDS:
                path.unlink()


def seed_stamp(group: Group) -> str:
    return stamp_of(group.headline, seed_tag(group))


def seed_events(folder: Path, group: Group, *, live: bool = True) -> EventFile:
    return EventFile(folder, stamp=seed_stamp(group), live=live, copies={group.headline: seed_tag(group)})


def hide_events(folder: Path) -> None:
    """Rename the event files that rlsandbox wrote in `folder`, so that no TensorBoard finds them."""
    for path in event_files(folder):
        path.rename(path.with_name(path.name.replace(_LIVE_MARK, _HIDDEN_MARK)))


def leave_empty_events(old_folder: Path, moved_to: Path) -> None:
    """Stand in for the files that were hidden and moved, so that a reader of one goes on to its successor."""
    for path in moved_to.glob(f"events.out.{_HIDDEN_MARK}.*.rlsandbox-*"):
        old_folder.mkdir(parents=True, exist_ok=True)
        (old_folder / path.name.replace(_HIDDEN_MARK, _LIVE_MARK)).touch()


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
