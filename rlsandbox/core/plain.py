"""Any value as JSON can hold it."""

from typing import Any

from rlsandbox.core.fingerprints import digest
from rlsandbox.core.privacy import HIDDEN, is_secret

_OBJECT = "$object"


def as_plain(value: Any) -> Any:
    """`value` as JSON can hold it. Any other object is reduced to its type and a digest."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: as_plain(item) for key, item in value.items()}
    return stand_in(value)


def concealed(plain: Any) -> Any:
    """With a stand-in for each secret among its named values."""
    if isinstance(plain, dict):
        return {
            name: {_OBJECT: HIDDEN, "digest": digest(value)} if is_secret(name, value) else concealed(value)
            for name, value in plain.items()
        }
    return [concealed(item) for item in plain] if isinstance(plain, list) else plain


def stand_in(value: Any) -> dict[str, str]:
    """What is stored in an object's place: enough to name it and to notice a change, but not to rebuild it."""
    return {_OBJECT: getattr(value, "__name__", type(value).__name__), "digest": digest(value)}


def object_name(plain: Any) -> str | None:
    """The name of the object that `plain` stands in for, if it is a stand-in."""
    return plain.get(_OBJECT) if isinstance(plain, dict) else None


def holds_object(plain: Any) -> bool:
    """Whether any part of what `as_plain` gave is only a stand-in."""
    if isinstance(plain, dict):
        return _OBJECT in plain or any(map(holds_object, plain.values()))
    return isinstance(plain, list) and any(map(holds_object, plain))
