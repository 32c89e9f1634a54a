"""One thing, a list of them or a dict of labels, as a dict of labels."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rlsandbox.core.errors import InputError

T = TypeVar("T")


def labelled(given: Any, kind: str, convert: Callable[[Any], T], label_of: Callable[[Any, T], str]) -> dict[str, T]:
    if isinstance(given, Mapping):
        pairs = [(str(label), convert(item)) for label, item in given.items()]
    else:
        items = given if isinstance(given, list | tuple) else [given]
        pairs = [
            (label_of(item, converted), converted) for item, converted in ((item, convert(item)) for item in items)
        ]
    labels = [label for label, _ in pairs]
    if not labels:
        raise InputError(f"there are no {kind}s. Give at least one.")
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise InputError(
            f"two {kind}s are called {repeated[0]!r}. Give each once, or pass a dict with a label for each."
        )
    return dict(pairs)
