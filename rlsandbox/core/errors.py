"""The errors that users are meant to read, and the checks that every folder words the same way."""

import contextlib
import difflib
import importlib
import importlib.util
import itertools
import logging
import numbers
import reprlib
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from types import ModuleType
from typing import Any, TypeVar

from rlsandbox.core.limits import limit_on
from rlsandbox.core.memory import usable_memory

T = TypeVar("T")

notices = logging.getLogger("rlsandbox")
"""One-line remarks for the user. They reach stderr unless the user configures logging."""


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause and the remedy."""


class NonFiniteError(FloatingPointError):
    """A reward, an observation or a loss was NaN or infinite."""


class EnginesDisagreeError(Exception):
    """An audit has failed, so all compiled results are in doubt. The work starts again on the reference engine."""


class EnvError(InputError):
    """An env gave what it must not. Its arguments are the fault and the remedy."""

    def __str__(self) -> str:
        return ". ".join(self.args)


@contextlib.contextmanager
def saying_when(when: Callable[[], str]) -> Iterator[None]:
    """Adds to a fault that comes up in the block when it did, such as " at step 7"."""
    try:
        yield
    except (NonFiniteError, EnvError) as error:
        if not vars(error).get("says_when"):  # an inner block knows best
            error.args = (f"{error.args[0]}{when()}", *error.args[1:])
            vars(error)["says_when"] = True
        raise


def as_number(value: Any, what: str) -> float:
    """An array or a tensor with one element counts as that element."""
    try:
        if not isinstance(value, str):
            return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise EnvError(f"{what} is {reprlib.repr(value)}", "It must be one number.")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_lower_case.values())}."


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """`value` as an int. 1e5 is a whole number; 0.5 and True are not. `most` defaults to the limit on `name`."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or not _is_whole(value) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    number = int(value) if isinstance(value, numbers.Integral) else int(float(value))
    require_at_most(name, number, limit_on(name) if most is None else most)
    return number


def _is_whole(value: numbers.Real) -> bool:
    return isinstance(value, numbers.Integral) or float(value).is_integer()


def require_at_most(what: str, count: int, limit: int) -> None:
    if count > limit:
        written = f"{count:,}" if count < 10**21 else f"{Decimal(count):.1e}"  # a float could overflow
        raise InputError(f"{what} must be at most {limit:,}, not {written}.")


def limited_list(what: str, items: Iterable[T], limit: int) -> list[T]:
    """`items` may be endless."""
    listed = list(itertools.islice(items, limit + 1))
    if len(listed) > limit:
        raise InputError(f"{what} must hold at most {limit:,} values, and {reprlib.repr(items)} holds more.")
    return listed


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(f"{purpose} needs the {extra!r} extra. In the rlsandbox checkout, run: pip install '.[{extra}]'")


def require_extra(extra: str, modules: Iterable[str], purpose: str) -> None:
    """Without importing them, which may take seconds."""
    if not all(map(importlib.util.find_spec, modules)):
        raise missing_extra(extra, purpose)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse an allocation up front: NumPy would grant it, and the process would be killed later."""
    limit = usable_memory() // 2
    if size > limit:
        needed = f"{size / 2**30:,.1f}" if size < 2**70 else f"{size / 2**30:.0e}"
        raise InputError(
            f"{what} would take {needed} GiB, and the limit is half of the memory "
            f"that this process may use, {limit / 2**30:,.1f} GiB. {remedy}"
        )


def printable(text: str) -> str:
    """Users' text for a terminal: control characters are spelled out instead of obeyed."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
