"""TensorBoard event files: a view of the run folders, rewritten from them whenever it could be stale.

A file is never appended to after a restart. It is replaced, so each step appears once in every reader,
whether or not that reader honours purges.
"""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rlsandbox.records.manifest import Group


def event_files(folder: Path, purpose: str = "*") -> list[Path]:
    return sorted(folder.glob(f"events.out.tfevents.*.rlsandbox-{purpose}"))


class EventFile:
    """The one event file for `purpose` in a folder. Opening it replaces the earlier one."""

    def __init__(self, folder: Path, purpose: str = "scalars") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for stale in event_files(folder, purpose):
            stale.unlink()
        # Readers take files in name order, so a replacement must sort after what it replaces.
        path = folder / f"events.out.tfevents.{time.time():.6f}.rlsandbox-{purpose}"
        self._records = RecordWriter(path.open("wb"))
        self._write(file_version="brain.Event:2")
        if purpose == "scalars":  # tells a TensorBoard that is already open to forget the old file
            self._write(step=0, session_log=SessionLog(status=SessionLog.START))

    def __enter__(self) -> "EventFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._records.close()

    def flush(self) -> None:
        self._records.flush()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Tags without a slash are the run's own bookkeeping, and are left out."""
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if "/" in tag]
        self._write(step=step, summary=Summary(value=entries))

    def image(self, tag: str, encoded: bytes, width: int, height: int) -> None:
        """A PNG, or a GIF, which TensorBoard plays."""
        image = Summary.Image(encoded_image_string=encoded, width=width, height=height, colorspace=3)
        self._write(summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def hparams(self, trial: str, settings: Mapping[str, Any]) -> None:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        cells = {name: value if isinstance(value, int | float) else str(value) for name, value in settings.items()}
        self._write(summary=hparams_pb(cells, trial_id=trial))

    def band_charts(self, tags: Iterable[str]) -> None:
        """Lay out the Custom Scalars tab: for each tag, the mean over seeds inside its interval."""
        from tensorboard.plugins.custom_scalar import layout_pb2, metadata
        from tensorboard.util.tensor_util import make_tensor_proto

        charts = []
        for tag in tags:
            mean, low, high = band_tags(tag)
            series = layout_pb2.MarginChartContent.Series(value=mean, lower=low, upper=high)
            charts.append(layout_pb2.Chart(title=tag, margin=layout_pb2.MarginChartContent(series=[series])))
        layout = layout_pb2.Layout(category=[layout_pb2.Category(title="Mean and 95% interval", chart=charts)])
        entry = Summary.Value(
            tag=metadata.CONFIG_SUMMARY_TAG,
            metadata=metadata.create_summary_metadata(),
            tensor=make_tensor_proto(layout.SerializeToString()),
        )
        self._write(summary=Summary(value=[entry]))

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())


def band_tags(tag: str) -> tuple[str, str, str]:
    return f"mean/{tag}", f"mean_low/{tag}", f"mean_high/{tag}"


def seed_events(folder: Path, group: Group) -> EventFile:
    return EventFile(folder)


def hide_events(folder: Path) -> None:
    for path in event_files(folder):
        path.rename(path.with_name(path.name.replace("tfevents", "hidden")))
