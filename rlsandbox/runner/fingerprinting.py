"""Takes the fingerprints of jobs at their launch, since a notebook may edit code after it has made a study."""

import functools
from pathlib import Path

from rlsandbox.core.fingerprints import Fingerprint, fingerprint
from rlsandbox.core.patches import find_patches
from rlsandbox.core.privacy import without_home
from rlsandbox.core.sources_on_disk import file_digest, own_source_digest
from rlsandbox.records.manifest import Conditions, Group, Manifest, versions
from rlsandbox.runner.job import Job


class Fingerprinter:
    """For one launch. What several jobs are made of is looked at once."""

    def __init__(self) -> None:
        self._surroundings = {
            "rlsandbox's code": own_source_digest(),
            "a patched class": fingerprint(find_patches()).digest,
            **{f"the version of {name}": version for name, version in versions().items()},
        }
        self._known: dict[int, tuple[object, Fingerprint]] = {}
        self._file_digest = functools.cache(lambda name: file_digest(Path(name).expanduser()))

    def group_of(self, job: Job, manifest: Manifest) -> Group:
        """With its fingerprints, and with today's digests of the files that are known to be read on its problem."""
        own = {name: self._fingerprint(part) for name, part in job.made_of.items()}
        files = [name for group in manifest.groups if group.problem == job.group.problem for name in group.files_read]
        inputs = job.group.protocol.inputs | {name: own[name].digest for name in job.shared}
        found = {
            "fingerprints": {name: found.digest for name, found in own.items()} | self._surroundings,
            "protocol": Conditions(budget=job.group.protocol.budget, inputs=inputs),
            "files_read": {name: self._file_digest(name) for name in files} | by_portable_name(job.group.files_read),
            "secrets": [*job.group.secrets, *(secret for found in own.values() for secret in found.secrets)],
        }
        return job.group.model_copy(update=found)

    def _fingerprint(self, part: object) -> Fingerprint:
        if id(part) not in self._known:
            self._known[id(part)] = part, fingerprint(part)  # held, so that no other object gets its id
        return self._known[id(part)][1]


def by_portable_name(files: dict[str, str]) -> dict[str, str]:
    """From the working folder where they lie in it, so that a project can move."""
    here = Path.cwd()
    return {
        Path(path).relative_to(here).as_posix() if Path(path).is_relative_to(here) else without_home(path): digest
        for path, digest in files.items()
    }
