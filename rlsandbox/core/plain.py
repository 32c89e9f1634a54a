"""Any value as JSON can hold it."""

from typing import Any

from rlsandbox.core.fingerprints import digest


def as_plain(value: Any) -> Any:
    """`value` as JSON can hold it. Any other object is reduced to its type and a digest."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: as_plain(item) for key, item in value.items()}
    return {"$object": getattr(value, "__name__", type(value).__name__), "digest": digest(value)}
