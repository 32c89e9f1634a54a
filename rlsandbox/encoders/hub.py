"""Where a model's files are: in a local folder, or downloaded from the Hugging Face Hub. No code, and no pickle."""

import contextlib
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import CachedRepoTreeNotFoundError, DryRunError, HFValidationError
from huggingface_hub.utils.tqdm import disable_progress_bars

from rlsandbox.core.errors import InputError, notices, printable
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.privacy import without_home

WEIGHTS = ["model.safetensors", "model-*-of-*.safetensors"]
FILES = [*WEIGHTS, "*.json", "*.txt", "*.model"]
_BRING_IN_CODE = ("transformers_weights", "quantization_config")
"""With these in its config, transformers may unpickle a file or fetch a kernel, whatever it was told."""


@dataclass(frozen=True)
class ModelFiles:
    name: str
    revision: str
    """Its commit on the Hub, or a digest of a local folder's files."""
    folder: Path

    def describe(self) -> str:
        size = sum(path.stat().st_size for path in _files(self.folder, FILES))
        return f"{self.name} ({size / 1e6:,.0f} MB, revision {self.revision})"


def find_model(name: str) -> ModelFiles:
    """A model that was downloaded before is used as it is, so that results repeat and no connection is needed."""
    if name and (folder := Path(name).expanduser()).is_dir():
        _require_plain_weights(name, folder)
        revision = digest([(path.name, content_key(path)) for path in _files(folder, FILES)])
        return ModelFiles(without_home(name), revision, folder)
    repository, _, revision = name.partition("@")
    try:
        folder = _snapshot({"repo_id": repository, "revision": revision or None})
    except HFValidationError:
        raise InputError(
            f"The encoder {name!r} is neither a folder nor a name such as facebook/dinov2-small."
        ) from None
    except InputError:
        raise
    except Exception as error:  # the Hub's errors, its HTTP client's and the disk's have no class in common
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot get the encoder {name!r} from the Hugging Face Hub ({cause}). Check its name and your connection, "
            "or download it elsewhere and give its folder as the encoder."
        ) from error
    _require_plain_weights(name, folder)
    return ModelFiles(repository, folder.name, folder)


def content_key(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _snapshot(which: dict[str, Any]) -> Path:
    wanted: dict[str, Any] = which | {"allow_patterns": FILES, "ignore_patterns": "*/*"}
    with contextlib.suppress(CachedRepoTreeNotFoundError, OSError):
        huggingface_hub.get_cached_repo_tree(**which)  # without the list of its files, a part would pass for the whole
        return Path(huggingface_hub.snapshot_download(**wanted, local_files_only=True))
    try:
        with disable_progress_bars():
            files = huggingface_hub.snapshot_download(**wanted, dry_run=True)
    except DryRunError as unreachable:
        with contextlib.suppress(OSError):  # another program may have downloaded it
            return Path(huggingface_hub.snapshot_download(**wanted, local_files_only=True))
        raise unreachable.__cause__ or unreachable from None
    if not any(Path(file.filename).match(pattern) for file in files for pattern in WEIGHTS):
        raise _no_safetensors(which["repo_id"])
    if size := sum(file.file_size or 0 for file in files if file.will_download):
        notices.warning(printable(f"Downloading the encoder {which['repo_id']}: {size / 1e6:,.1f} MB."))
    with contextlib.nullcontext() if size else disable_progress_bars():
        return Path(huggingface_hub.snapshot_download(**wanted))


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())


def _no_safetensors(name: str) -> InputError:
    return InputError(
        f"The encoder {name!r} has no plain model.safetensors. Other weights can run code when loaded, so they "
        "are refused. Choose another model, or save this one with transformers' save_pretrained and give its folder."
    )


def _require_plain_weights(name: str, folder: Path) -> None:
    if not _files(folder, WEIGHTS) or (folder / "adapter_config.json").exists():
        raise _no_safetensors(name)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        indexes = [json.loads(path.read_bytes()) for path in _files(folder, ["model.safetensors.index.json"])]
        shards = [shard for index in indexes for shard in index["weight_map"].values()]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"The encoder {name!r} is no model as transformers' save_pretrained writes it: {error}"
        ) from error
    if any(key in config for key in _BRING_IN_CODE) or not all(shard.endswith(".safetensors") for shard in shards):
        raise _no_safetensors(name)
