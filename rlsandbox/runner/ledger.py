"""A folder's manifest and runs during one launch. It refuses what has changed, and writes nothing until `commit`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from rlsandbox.core.errors import InputError, notices, printable
from rlsandbox.core.privacy import shareable_command, without_secrets
from rlsandbox.records.manifest import Change, Group, LaunchEntry, Manifest
from rlsandbox.records.open_boards import make_way_for_new_events
from rlsandbox.records.replaced import move_aside
from rlsandbox.records.run_folder import RunFolder, RunRecord, mean_folder
from rlsandbox.reports.formatting import listed
from rlsandbox.runner.changes import Check, Repeater, repeat_openings, rerun_suspects, rule_out_long_reruns
from rlsandbox.runner.fingerprinting import Fingerprinter, by_portable_name
from rlsandbox.runner.job import Job

Label = tuple[str, str]

_MOST_NAMED = 10
_WAYS_ON = (
    "To go on, give them another label, or add:",
    "  --overwrite (overwrite=True), which moves the old runs aside and starts again",
)
_OR_ACCEPT = "  --accept-changes (accept_changes=True), which pools them with the new ones and says so in the report"
_NO_ACCEPT = "--accept-changes does not help: runs that fail, or that differ in what you have stated, are never pooled."


class Ledger:
    def __init__(
        self,
        root: Path,
        manifest: Manifest,
        csv_names: Sequence[str],
        command: Sequence[str],
        repeater: Repeater,
        *,
        workers: int,
        overwrite: bool,
        accept_changes: bool,
    ) -> None:
        self.root, self.manifest = root, manifest
        self._csv_names, self._command, self._repeater = csv_names, command, repeater
        self._workers, self._overwrite, self._accept_changes = workers, overwrite, accept_changes
        self._entry = LaunchEntry.now("")
        manifest.launches.append(self._entry)
        self._fingerprinter = Fingerprinter()
        self._records: dict[str, dict[int, RunRecord]] = {}
        self._checks: dict[Label, Check] = {}
        self._entered: dict[Label, Job] = {}
        self._leaving: list[Group] = []
        self._stale_checkpoints: list[Path] = []
        self._news: list[str] = []

    def record(self, group: Group, seed: int, *, afresh: bool = False) -> RunRecord:
        known = self._records.setdefault(group.folder, {})
        if afresh or seed not in known:
            known[seed] = RunFolder.of(self.root, group, seed).read(group, seed)
        return known[seed]

    def records(self, group: Group) -> list[RunRecord]:
        return [self.record(group, seed) for seed in group.seeds]

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse jobs that differ from the stored ones, as soon as that is known, unless the user has allowed it."""
        checks = []
        for job in map(self._fingerprinted, jobs):
            earlier, stored = self._checks.get(job.group.label), self.manifest.find(*job.group.label)
            if stored and stored.seeds and not (earlier and earlier.job.group.identity == job.group.identity):
                checks.append(check := Check(job, stored, self.records(stored)))
                self._checks[stored.label] = check
        for check in checks:
            check.follows = check.stored.starts_from and self._checks.get(check.stored.starts_from)
        self._refuse_changed(checks)
        repeat_openings(checks, self._repeater)
        rule_out_long_reruns(checks, self._workers)
        self._refuse_changed(checks)
        rerun_suspects(checks, self._repeater)
        self._refuse_changed(checks)

    def enter(self, jobs: Sequence[Job]) -> list[Group]:
        """Puts the jobs in the manifest. Returns their groups there, which have the stored seeds too."""
        new = [job for job in jobs if self._entered.get(job.group.label) is not job]
        self.check(new)
        self._settle([check for job in new if (check := self._checks.pop(job.group.label, None))])
        for job in new:
            self._entered[job.group.label] = job
            self._add(self._fingerprinted(job).group)
        groups = {group.label: group for group in self.manifest.groups}
        return [groups[job.group.label] for job in jobs]

    def make_way(self, labels: Collection[Label], *, unless_asked: str = "") -> None:
        """Move these groups aside, with those that start from them. `unless_asked` is why that needs `overwrite`."""
        present = [group for group in self.manifest.groups if group.seeds]
        leaving = [group for group in present if group.label in labels or group.starts_from in labels]
        if unless_asked and leaving and not self._overwrite:
            raise InputError(f"{self.root} {unless_asked}. Choose another folder, or add --overwrite (overwrite=True).")
        for group in leaving:
            self._leaving.append(group.model_copy(deep=True))
            self._records[group.folder] = {
                seed: RunRecord(group, seed, RunFolder.of(self.root, group, seed)) for seed in group.seeds
            }
            group.seeds, group.changes, group.files_read, group.unrepeatable = [], [], {}, ""
            self._checks.pop(group.label, None)

    def note_files(self, problem: str, files_read: dict[str, str]) -> None:
        """For all of the launch's jobs on the problem, as a cache may have spared the others the reading.

        A file that changes under a launch keeps its first digest, so that the next launch looks into it.
        """
        named = by_portable_name(files_read)
        groups = [g for g in self.manifest.groups if g.problem == problem and g.label in self._entered] if named else []
        if lacking := [group for group in groups if named.keys() - group.files_read.keys()]:
            for group in lacking:
                group.files_read = named | group.files_read
            self.manifest.write(self.root)

    def commit(self) -> None:
        self._move_leavers()
        while self._stale_checkpoints:
            self._stale_checkpoints.pop().unlink(missing_ok=True)
        self.manifest.groups = [group for group in self.manifest.groups if group.seeds]
        self._entry.command = shareable_command(self._command, self.manifest.secrets)
        self.manifest.write(self.root)
        while self._news:
            notices.warning("%s", printable(self._news.pop(0)))

    def _fingerprinted(self, job: Job) -> Job:
        return replace(job, group=self._fingerprinter.group_of(job, self.manifest))

    def _refuse_changed(self, checks: Sequence[Check]) -> None:
        changed = [check for check in checks if check.reasons and check.is_worth_keeping and not self._overwrite]
        if refused := [check for check in changed if not (self._accept_changes and check.can_be_accepted)]:
            lines = [f"  {check.stored.title}: {'; '.join(check.reasons)}" for check in refused[:_MOST_NAMED]]
            lines += [f"  and {len(refused) - _MOST_NAMED} more"] if len(refused) > _MOST_NAMED else []
            lines += [details for check in refused[:1] if (details := check.repeat.details.rstrip())]
            last = _OR_ACCEPT if all(check.can_be_accepted for check in refused) else _NO_ACCEPT
            opening = f"{self.root} holds runs that differ from those asked for:"
            raise InputError("\n".join([opening, *lines, *_WAYS_ON, last]))

    def _settle(self, checks: Sequence[Check]) -> None:
        def makes_way(check: Check) -> bool:
            is_mixed = any(change.kind == "accepted" for change in check.stored.changes)
            return check.is_settings_change or (self._overwrite and bool(check.reasons or is_mixed))

        self.make_way({check.stored.label for check in checks if makes_way(check)})
        staying = [check for check in checks if check.stored.seeds]
        for check in staying:
            self._go_on_with(check)
        if harmless := [check for check in staying if check.looks_harmless]:
            what = listed(list(dict.fromkeys(each.removesuffix(" changed") for c in harmless for each in c.suspected)))
            jobs = harmless[0].stored.title if len(harmless) == 1 else f"each of {len(harmless)} jobs"
            seeds = "A seed" if any(check.is_only_an_upgrade for check in harmless) else "Every seed"
            self._news.append(f"Changed: {what}. {seeds} of {jobs} was rerun and came out the same, so the runs stay.")

    def _go_on_with(self, check: Check) -> None:
        stored, wanted = check.stored, check.job.group
        if check.reasons and check.finished:
            self._note_change(check, "accepted", "; ".join(check.reasons))
            self._news.append(f"{stored.title}: {len(check.finished)} runs from before the change stay, as accepted.")
        elif check.looks_harmless:
            lacking = [f"these seeds lack {listed(check.repeat.remarks)}"] if check.repeat.remarks else []
            self._note_change(check, "harmless", "; ".join(check.suspected + lacking))
        if check.reasons or check.suspected:
            checkpoints = [run.folder.checkpoint for run in check.runs if run.folder.checkpoint.exists()]
            self._stale_checkpoints += checkpoints
            self._news += [f"{stored.title}: unfinished runs start again after the change."] if checkpoints else []
            stored.files_read = wanted.files_read | by_portable_name(check.repeat.files_read) if check.finished else {}
        stored.unrepeatable = check.unrepeatable
        if check.unrepeatable:
            self._news.append(f"{stored.title} {stored.why_unchecked}")

    def _note_change(self, check: Check, kind: Literal["harmless", "accepted"], what: str) -> None:
        what = without_secrets(what, check.job.group.secrets)
        signature = check.repeat.mismatch.signature if check.repeat.mismatch else ""
        change = Change(kind=kind, launch=self._entry.started, what=what, seeds=check.finished, signature=signature)
        check.stored.changes = [*check.stored.changes, change]

    def _add(self, group: Group) -> None:
        stored = self.manifest.find(*group.label) or self.manifest.add(group, self._csv_names)
        for seed in set(group.seeds) - set(stored.seeds) - self._records.get(stored.folder, {}).keys():
            folder = RunFolder.of(self.root, stored, seed)
            if folder.outcome.exists() or folder.checkpoint.exists() or folder.model().exists():
                raise InputError(f"{folder.path} holds a run that the manifest does not list. Move it away.")
        kept = {name: getattr(stored, name) for name in ("folder", "changes", "unrepeatable")}
        kept |= {"seeds": sorted({*stored.seeds, *group.seeds}), "files_read": group.files_read | stored.files_read}
        entered = group.model_copy(update=kept)
        self.manifest.groups = [entered if each is stored else each for each in self.manifest.groups]

    def _move_leavers(self) -> None:
        leaving, self._leaving = self._leaving, []
        runs = [RunFolder.of(self.root, group, seed) for group in leaving for seed in group.seeds]
        if not (present := [run for run in runs if run.path.is_dir()]):
            return
        finished = sum(run.read_outcome()["status"] == "finished" for run in present)
        for name in (*self._csv_names, "report.html"):
            (self.root / name).unlink(missing_ok=True)  # or an interrupted launch would leave the old ones standing
        aside = move_aside(self.root, leaving)
        staying = [group for group in self.manifest.groups if group.seeds]
        in_use = [mean_folder(self.root, group) for group in staying]
        in_use += [RunFolder.of(self.root, group, seed).path for group in staying for seed in group.seeds]
        make_way_for_new_events(self.root, {path: aside / path.relative_to(self.root) for path in in_use})
        unfinished = f" and {len(present) - finished} others" if finished < len(present) else ""
        titles = listed([group.title for group in leaving], 3)
        self._news.append(f"Moved {finished} finished runs{unfinished} of {titles} to {aside}")
