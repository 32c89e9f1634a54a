"""One thing, a list of them or a dict of labels, as a dict of labels."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rlsandbox.core.errors import InputError, require_at_most
from rlsandbox.core.limits import LIMITS

T = TypeVar("T")


def labelled(given: Any, kind: str, convert: Callable[[Any], T], label_of: Callable[[Any, T], str]) -> dict[str, T]:
    items = given if isinstance(given, Mapping | list | tuple) else [given]
    require_at_most(f"the number of {kind}s", len(items), LIMITS["variants"])
    if isinstance(items, Mapping):
        pairs = [(str(label), convert(item)) for label, item in items.items()]
    else:
        pairs = [
            (label_of(item, converted), converted) for item, converted in ((item, convert(item)) for item in items)
        ]
    if not pairs:
        raise InputError(f"there are no {kind}s. Give at least one.")
    if repeated := [label for label, count in Counter(label for label, _ in pairs).items() if count > 1]:
        raise InputError(
            f"two {kind}s are called {repeated[0]!r}. Give each once, or pass a dict with a label for each."
        )
    return dict(pairs)
