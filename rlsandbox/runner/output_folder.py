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
def locked(folder: Path) -> Iterator[None]:
    """Raises `filelock.Timeout` if another holds it. The system frees the lock when its holder dies."""
    path = folder / _LOCK
    existed = path.exists()
    with filelock.FileLock(path, blocking=False):
        try:
            yield
        finally:
            if not existed:
                with contextlib.suppress(OSError):  # Windows keeps a file that is open
                    path.unlink()


@contextlib.contextmanager
def claimed(out: Path | None, study: str, name: str, csv_names: Sequence[str]) -> Iterator[tuple[Path, Manifest]]:
    """The folder, locked, and its manifest."""
    with contextlib.ExitStack() as stack:
        try:
            is_new = out is None or not out.exists()
            folder = new_folder(name) if out is None else out
            folder.mkdir(parents=True, exist_ok=True)
            if is_new:  # if it is refused after all, it leaves nothing behind
                stack.callback(_remove_if_empty, *([folder, folder.parent] if out is None else [folder]))
            _manifest_of(folder, study, csv_names)  # to refuse before even the lock is written
            stack.enter_context(locked(folder))
        except filelock.Timeout:
            raise InputError(f"another launch is writing to {out}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise InputError(f"cannot write to {out or 'runs'}: {error.strerror}. Choose another folder.") from error
        yield folder, _manifest_of(folder, study, csv_names)


def _remove_if_empty(*folders: Path) -> None:
    with contextlib.suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _manifest_of(folder: Path, study: str, csv_names: Sequence[str]) -> Manifest:
    if (folder / MANIFEST).exists():
        manifest = Manifest.read(folder)
        if manifest.study != study:
            raise InputError(f"{folder} holds another kind of study ({manifest.study}). Choose another folder.")
        return manifest
    if foreign := [name for name in (*csv_names, *REPORT_FILES) if (folder / name).exists()]:
        raise InputError(f"{folder} has a {foreign[0]} that rlsandbox did not write. Choose another folder.")
    return Manifest(study=study)
