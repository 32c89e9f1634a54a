"""How two groups differ: in what the user has stated, or only in ways that running them can judge."""

from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from rlsandbox.core.plain import object_name
from rlsandbox.records.manifest import Group

_ABSENT = "unset"


class Differences(NamedTuple):
    stated: list[str]
    """Other settings, another budget or another evaluation. Such runs are never pooled."""
    suspected: list[str]
    """Code, files and libraries, where an edit may or may not change a result."""


def differences(old: Group, new: Group) -> Differences:
    found = plain_differences(old.identity, new.identity, new.inferred)
    if old.starts_from != new.starts_from:
        found.stated.append("it starts from other runs")
    names = [name for name, value in new.fingerprints.items() if old.fingerprints.get(name, value) != value]
    names += [path for path, value in new.files_read.items() if old.files_read.get(path, value) != value]
    if old.fingerprints.keys() != new.fingerprints.keys():
        names = names or ["its code"]
    found.suspected.extend(f"{name} changed" for name in names)
    return found


def plain_differences(old: Any, new: Any, inferred: Collection[str] = ()) -> Differences:
    found = Differences([], [])
    for path, was, now in _unequal_leaves(old, new):
        name = " ".join(part for part in path if part != "settings")
        is_digest = isinstance(was, dict) or isinstance(now, dict) or "data" in path[:1]
        text = f"{name} changed" if is_digest else f"{name} was {was} and is now {now}"
        # A class gains and loses settings as it is edited, and a moved project gives its files other paths.
        comes_or_goes = path[:-1] == ("settings",) and (was is _ABSENT or now is _ABSENT)
        is_suspected = comes_or_goes or name in inferred or (_is_opaque(was) and _is_opaque(now))
        (found.suspected if is_suspected else found.stated).append(text)
    return found


def _unequal_leaves(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict) and not object_name(old) and not object_name(new):
        for key in old | new:
            yield from _unequal_leaves(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
    elif old != new and repr(old) != repr(new):  # NaN equals itself here
        yield path, old, new


def _is_opaque(value: Any) -> bool:
    """Whether it only points to what matters, as a digest or a path does."""
    if isinstance(value, str):
        return value.startswith("~") or PurePath(value).is_absolute()
    return bool(object_name(value)) or (isinstance(value, list) and any(map(_is_opaque, value)))
