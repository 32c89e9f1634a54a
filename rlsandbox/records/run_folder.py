"""The folder of one run: its outcome, its numbers and its checkpoint."""

import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from rlsandbox.core.errors import InputError
from rlsandbox.core.privacy import without_home
from rlsandbox.records.archive import read_archive, write_archive
from rlsandbox.records.events import event_files
from rlsandbox.records.files import write_json
from rlsandbox.records.manifest import Group
from rlsandbox.records.metrics import Metrics

Status = Literal["finished", "failed", "unfinished"]


@dataclass
class RunRecord:
    """What a run has produced so far."""

    group: Group
    seed: int
    folder: "RunFolder"
    status: Status = "unfinished"
    error: str = ""
    engine: str | None = None
    metrics: Metrics = field(default_factory=Metrics)
    outputs: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    opening: dict[str, dict[str, int]] = field(default_factory=dict)
    """Checksums at some points early in the run, which a later launch repeats it against."""
    read: list[str] = field(default_factory=list)
    """The names of the data files that it read, without their folders."""
    fallback: str = ""
    """Why it was started again on the reference engine, if it was."""


class Outputs(BaseModel, arbitrary_types_allowed=True):
    """What a run yields beside its metrics. Its work returns `model_dump()`, and results read it with `of`."""

    @classmethod
    def of(cls, run: RunRecord) -> Self:
        return cls.model_validate(run.outputs)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.outcome = path / "run.json"
        self.result = path / "result.safetensors"
        self.checkpoint = path / "checkpoint.safetensors"
        self.episodes = path / "episodes.safetensors"
        self.trunk = path / "trunk.safetensors"
        self.replay = path / "play.gif"
        self.progress = path / ".progress"
        self.lock = path / ".lock"

    @classmethod
    def of(cls, root: Path, group: Group, seed: int) -> "RunFolder":
        return cls(root / group.folder / f"seed-{seed}")

    def model(self, index: int = 0, step: int | None = None) -> Path:
        """A trained agent, or one that was kept on the way. A run with a separate one for each task has several."""
        folder = self.path if step is None else self.path / f"step-{step}"
        return folder / ("agent.safetensors" if index == 0 else f"agent-{index}.safetensors")

    def models(self) -> list[Path]:
        return list(itertools.takewhile(Path.exists, map(self.model, itertools.count())))

    def finish(self, metrics: Metrics, outputs: dict[str, Any], facts: dict[str, Any]) -> None:
        write_archive(self.result, {"metrics": metrics.to_arrays(), "outputs": outputs})
        # Written last: this is what marks the run as done.
        write_json(self.outcome, {"status": "finished", **facts})
        self.checkpoint.unlink(missing_ok=True)

    def fail(self, error: str) -> None:
        write_json(self.outcome, {"status": "failed", "error": error})

    def read_outcome(self) -> dict[str, Any]:
        try:
            outcome: dict[str, Any] = json.loads(self.outcome.read_bytes())
        except FileNotFoundError:
            return {"status": "unfinished"}
        except ValueError:
            return {"status": "failed", "error": without_home(f"{self.outcome} is damaged.")}
        return outcome

    def read(self, group: Group, seed: int) -> RunRecord:
        """The run's numbers; for a run that has not finished, those of its checkpoint."""
        outcome = self.read_outcome()
        record = RunRecord(group, seed, self, outcome["status"], outcome.get("error", ""), outcome.get("engine"))
        finished = record.status == "finished"
        try:
            if finished or self.checkpoint.exists():
                content = outcome | read_archive(self.result if finished else self.checkpoint)
                record.metrics, record.outputs = Metrics.from_arrays(content["metrics"]), content.get("outputs", {})
                for name in content.keys() & {"notes", "seconds", "opening", "fallback", "read"}:
                    setattr(record, name, content[name])
        except InputError as error:  # a running launch may also have just removed the checkpoint
            if finished:
                record.status, record.error = "failed", without_home(str(error))
        return record

    def own_files(self) -> list[Path]:
        """What rlsandbox wrote here."""
        models = [*self.path.glob("agent.safetensors"), *self.path.glob("agent-[0-9]*.safetensors")]
        files = [self.outcome, self.result, self.checkpoint, self.episodes, self.trunk, self.replay, self.lock, *models]
        others = [*self.path.glob("step-[0-9]*"), *self.path.glob(".*.partial"), *event_files(self.path)]
        return [path for path in files if path.exists()] + others


def mean_folder(root: Path, group: Group) -> Path:
    return root / group.folder / "mean"
