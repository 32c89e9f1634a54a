"""The folder of one run: its outcome, its numbers and its checkpoint."""

import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from rlsandbox.core.errors import InputError
from rlsandbox.records.archive import DamagedFileError, read_archive, write_archive
from rlsandbox.records.events import event_files
from rlsandbox.records.files import partial_path, write_json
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
        files = {
            path.name: path.stat().st_size
            for path in (self.result, self.episodes, self.trunk, *self.models())
            if path.exists()
        }
        # Written last: this is what marks the run as done.
        write_json(self.outcome, {"status": "finished", **facts, "files": files})
        self.checkpoint.unlink(missing_ok=True)

    def fail(self, error: str) -> None:
        write_json(self.outcome, {"status": "failed", "error": error})

    def read_outcome(self) -> dict[str, Any]:
        try:
            outcome: dict[str, Any] = json.loads(self.outcome.read_bytes())
        except FileNotFoundError:
            return {"status": "unfinished"}
        except ValueError:
            return {"status": "failed", "error": f"{self.outcome} is damaged."}
        return outcome

    def read(self, group: Group, seed: int) -> RunRecord:
        """The run's numbers; for a run that has not finished, those of its checkpoint."""
        outcome = self.read_outcome()
        record = RunRecord(group, seed, self, outcome["status"], outcome.get("error", ""), outcome.get("engine"))
        record.notes = outcome.get("notes", [])
        finished = record.status == "finished"
        try:
            for name, size in outcome.get("files", {}).items():
                if not (path := self.path / name).is_file() or path.stat().st_size != size:
                    raise DamagedFileError(f"{path} is damaged or missing.")
            if finished or self.checkpoint.exists():
                content = read_archive(self.result if finished else self.checkpoint)
                record.metrics = Metrics.from_arrays(content["metrics"])
                record.outputs = content.get("outputs", {})
        except InputError as error:  # a running launch may also have just removed the checkpoint
            if finished:
                record.status, record.error = "failed", str(error)
        return record

    def clear(self) -> None:
        """Delete what rlsandbox wrote here, and nothing else."""
        models = [*self.models(), self.model(len(self.models()))]  # the next may be half written
        files = self.outcome, self.result, self.checkpoint, self.episodes, self.trunk, self.replay
        for path in (*files, *reversed(models)):
            path.unlink(missing_ok=True)
            partial_path(path).unlink(missing_ok=True)
        for path in event_files(self.path):
            path.unlink()
