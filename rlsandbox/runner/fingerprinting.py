"""Takes the fingerprints of jobs at their launch, since a notebook may edit code after it has made a study."""

import functools
from pathlib import Path

from rlsandbox.core.fingerprints import Fingerprint, digest, fingerprint
from rlsandbox.core.patches import find_patches
from rlsandbox.core.privacy import without_home
from rlsandbox.core.sources_on_disk import file_digest, own_source_digest
from rlsandbox.records.manifest import Conditions, Group, Manifest, versions
from rlsandbox.runner.job import Job

_OWN_SOURCE, _VERSION_OF = "rlsandbox's code", "the version of"


class Fingerprinter:
    """For one launch. What several jobs are made of is looked at once."""

    def __init__(self) -> None:
        self._surroundings = {
            _OWN_SOURCE: own_source_digest(),
            **{f"{_VERSION_OF} {name}": version for name, version in versions().items()},
        }
        self._patches = fingerprint(find_patches())
        self._known: dict[int, tuple[object, Fingerprint]] = {}
        self._file_digest = functools.cache(lambda name: file_digest(Path(name).expanduser()))

    def group_of(self, job: Job, manifest: Manifest) -> Group:
        """With its fingerprints, and with today's digests of the files that are known to be read on its problem."""
        own = {name: self._fingerprint(part) for name, part in job.made_of.items()} | {"a patched class": self._patches}
        files = [name for group in manifest.groups if group.problem == job.group.problem for name in group.files_read]
        inputs = job.group.protocol.inputs | {name: own[name].digest for name in job.shared}
        found = {
            "fingerprints": {name: found.digest for name, found in own.items()} | self._surroundings,
            "own_code": digest(*code) if (code := [found.own for found in own.values() if found.own]) else "",
            "protocol": Conditions(budget=job.group.protocol.budget, inputs=inputs),
            "files_read": {name: self._file_digest(name) for name in files} | by_portable_name(job.group.files_read),
            "secrets": [*job.group.secrets, *(secret for found in own.values() for secret in found.secrets)],
        }
        return job.group.model_copy(update=found)

    def _fingerprint(self, part: object) -> Fingerprint:
        if id(part) not in self._known:
            self._known[id(part)] = part, fingerprint(part)  # held, so that no other object gets its id
        return self._known[id(part)][1]


def is_only_an_upgrade(old: Group, new: Group) -> bool:
    """Whether a library has changed, and neither the user's code nor a data file has."""
    changed = [name for name, found in new.fingerprints.items() if old.fingerprints.get(name) != found]
    is_same_data = all(old.files_read.get(path, found) == found for path, found in new.files_read.items())
    is_upgrade = any(name.startswith((_OWN_SOURCE, _VERSION_OF)) for name in changed)
    return is_upgrade and is_same_data and old.own_code == new.own_code


def by_portable_name(files: dict[str, str]) -> dict[str, str]:
    """From the working folder where they lie in it, so that a project can move."""
    here = Path.cwd()
    return {
        Path(path).relative_to(here).as_posix() if Path(path).is_relative_to(here) else without_home(path): digest
        for path, digest in files.items()
    }
