"""Old results must never pass for new ones: finds what differs between a stored job and one asked for."""

from typing import Any

from rlsandbox.records.manifest import Group

_ABSENT = "unset"


def differences(stored: Group, wanted: Group) -> list[str]:
    return _compare(stored.identity, wanted.identity, ())


def _compare(old: Any, new: Any, path: tuple[str, ...]) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict) and "$object" not in old | new:
        return [
            difference
            for key in {**old, **new}
            for difference in _compare(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
        ]
    if old == new:
        return []
    name = " ".join(part for part in path if part != "settings")
    is_digest = any("code" in part.split() or part in ("inputs", "data") for part in path)
    if is_digest or isinstance(old, dict) or isinstance(new, dict):
        return [f"{name} changed"]
    return [f"{name} was {old} and is now {new}"]
