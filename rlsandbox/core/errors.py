"""The errors that users are meant to read, and the checks that every folder words the same way."""

import difflib
import importlib
import logging
import numbers
from collections.abc import Iterable
from types import ModuleType

import psutil

notices = logging.getLogger("rlsandbox")
"""One-line remarks for the user. They reach stderr unless the user configures logging."""


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause and the remedy."""


class NonFiniteError(FloatingPointError):
    """A reward, an observation or a loss was NaN or infinite."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_lower_case.values())}."


def whole_number(name: str, value: object, least: int = 1) -> int:
    """`value` as an int. 1e5 is a whole number; 0.5 and True are not."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if number.is_integer() and number >= least:
            return int(value) if isinstance(value, numbers.Integral) else int(number)
    raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(f"{purpose} needs the {extra!r} extra. In the rlsandbox checkout, run: pip install '.[{extra}]'")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse an allocation up front: NumPy would grant it, and the process would be killed later."""
    limit = psutil.virtual_memory().total // 2
    if size > limit:
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit is half of this machine's "
            f"memory, {limit / 2**30:,.1f} GiB. {remedy}"
        )


def printable(text: str) -> str:
    """Users' text for a terminal: control characters are spelled out instead of obeyed."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
