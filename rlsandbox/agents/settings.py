"""Reads an agent's settings from its annotations, and has pydantic validate them."""

import functools
import inspect
import types
import typing
import weakref
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from rlsandbox.agents.schedules import Schedule, parse_schedule
from rlsandbox.core.errors import InputError
from rlsandbox.core.limits import LARGEST, LIMITS

_T = TypeVar("_T")
_LEARNED = "learned state"

Learned = Annotated[_T, _LEARNED]
"""Marks an annotated attribute as learned state, where a bare annotation would make it a setting."""
Probability = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=LARGEST)]
CountFromZero = Annotated[int, Field(ge=0, le=LARGEST)]
Size = Annotated[int, Field(ge=1, le=LIMITS["size"])]
"""A count of what is held or done at once, such as the rows of a batch or the updates in a step."""
SizeFromZero = Annotated[int, Field(ge=0, le=LIMITS["size"])]

REQUIRED: Any = inspect.Parameter.empty

_CONFIG = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
_settings_by_class: "weakref.WeakKeyDictionary[type, dict[str, Setting]]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Setting:
    name: str
    hints: tuple[Any, ...]
    """From each class that annotates it, the base first. A value must satisfy them all."""
    adapters: tuple[TypeAdapter[Any], ...]

    @classmethod
    def of(cls, name: str, hints: list[Any]) -> "Setting":
        return cls(name, tuple(hints), tuple(TypeAdapter(hint, config=_CONFIG) for hint in hints))

    @property
    def is_float(self) -> bool:
        return _admits(self.hints[0], float)

    def validate(self, value: Any, owner: str) -> Any:
        """Any float setting also takes a schedule, whose two ends must lie within its bounds."""
        if self.is_float and isinstance(value, str):
            value = parse_schedule(value) or value
        if self.is_float and isinstance(value, Schedule):
            for end in (value.start, value.end):
                self._validate_plain(end, f"{owner}: {self.name}={value!r}")
            return value
        if isinstance(value, np.ndarray | np.generic) and not _admits(self.hints[0], np.ndarray):
            value = value.tolist()
        return self._validate_plain(value, f"{owner}: {self.name}={value!r}")

    def _validate_plain(self, value: Any, subject: str) -> Any:
        if isinstance(value, bool) and not _admits(self.hints[0], bool) and not _admits(self.hints[0], Any):
            raise InputError(f"{subject} is not allowed: it is not a true-or-false setting.")
        try:
            for adapter in reversed(self.adapters):
                value = adapter.validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should").replace("tuple", "list")
            raise InputError(f"{subject} is not allowed: {reason}.") from None
        return value


def settings_of(cls: type) -> dict[str, Setting]:
    """The annotated public attributes of `cls` and its bases, less class variables and learned state."""
    if cls not in _settings_by_class:
        hints: dict[str, list[Any]] = {}
        for base in reversed(cls.__mro__):
            for name, hint in _own_hints(base).items():
                if not _is_no_setting(hint) and _is_taken(name, base, hints.get(name, [])):
                    raise InputError(
                        f"{cls.__name__}: {name!r} cannot be a setting, as agents use that name. Rename it."
                    )
                hints.setdefault(name, []).append(hint)
        _settings_by_class[cls] = {
            name: Setting.of(name, own)
            for name, own in hints.items()
            if not name.startswith("_") and not any(map(_is_no_setting, own))
        }
    return _settings_by_class[cls]


def _own_hints(cls: type) -> dict[str, Any]:
    try:
        return inspect.get_annotations(cls, eval_str=True)
    except NameError as error:
        raise InputError(f"{cls.__name__}: an annotation cannot be read ({error}). Import that name.") from error


def _is_no_setting(hint: Any) -> bool:
    is_class_variable = hint is ClassVar or typing.get_origin(hint) is ClassVar
    return is_class_variable or _LEARNED in getattr(hint, "__metadata__", ())


def _is_taken(name: str, cls: type, earlier_hints: list[Any]) -> bool:
    """Whether a base class has a method, a property or learned state of this name."""
    if earlier_hints:
        return _LEARNED in getattr(earlier_hints[0], "__metadata__", ())
    members = (vars(base).get(name) for base in cls.__mro__[1:])
    return any(isinstance(member, property | functools.cached_property | types.FunctionType) for member in members)


def _admits(hint: Any, kind: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _admits(arguments[0], kind)
    if origin in (typing.Union, types.UnionType):
        return any(_admits(argument, kind) for argument in arguments)
    return hint is kind
