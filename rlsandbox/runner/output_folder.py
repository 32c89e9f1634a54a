"""Claims the folder that a launch writes to, without ever touching what rlsandbox did not write."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from rlsandbox.core.errors import InputError
from rlsandbox.records.files import file_name, new_stamped_folder
from rlsandbox.records.manifest import MANIFEST, REPORT_FILES, Manifest

_LOCK = ".lock"


def new_folder(name: str) -> Path:
    return new_stamped_folder(Path("runs"), f"{file_name(name)}-")


@contextlib.contextmanager
def claimed(out: Path | None, study: str, name: str, csv_names: Sequence[str]) -> Iterator[tuple[Path, Manifest]]:
    """The folder, locked, and its manifest. The system frees the lock when its holder dies."""
    existed = out is not None and out.exists()
    try:
        folder = new_folder(name) if out is None else out
        folder.mkdir(parents=True, exist_ok=True)
        _manifest_of(folder, study, csv_names)  # to refuse before even the lock is written
        lock = filelock.FileLock(folder / _LOCK)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another launch is writing to {out}. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"cannot write to {out or 'runs'}: {error.strerror}. Choose another folder.") from error
    try:
        yield folder, _manifest_of(folder, study, csv_names)
    finally:
        lock.release()
        if not existed and not (folder / MANIFEST).exists():  # refused after all: leave nothing behind
            (folder / _LOCK).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
                if out is None:
                    folder.parent.rmdir()


def _manifest_of(folder: Path, study: str, csv_names: Sequence[str]) -> Manifest:
    if (folder / MANIFEST).exists():
        manifest = Manifest.read(folder)
        if manifest.study != study:
            raise InputError(f"{folder} holds another kind of study ({manifest.study}). Choose another folder.")
        return manifest
    if foreign := [name for name in (*csv_names, *REPORT_FILES) if (folder / name).exists()]:
        raise InputError(f"{folder} has a {foreign[0]} that rlsandbox did not write. Choose another folder.")
    return Manifest(study=study)
