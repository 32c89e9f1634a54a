"""The side of an agent that takes settings, checks them, and lets them follow schedules."""

import copy
import dataclasses
from typing import Any, ClassVar, Self

from rlsandbox.agents.schedules import Schedule
from rlsandbox.agents.settings import REQUIRED, Learned, settings_of
from rlsandbox.core.errors import InputError, suggestion


class Configurable:
    fixed_after_setup: ClassVar[frozenset[str]] = frozenset()
    """Settings that shape the learned state, so that a later change could not take effect."""
    declared_used: ClassVar[tuple[str, ...]] = ()
    """Settings and attributes that are not refused as unused, even if no rehearsal reads them."""

    progress: Learned[float] = 0.0
    """The share of the budget that is spent."""
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if dataclasses.is_dataclass(cls):
            raise InputError(f"{cls.__name__}: remove @dataclass. Its annotated attributes are settings already.")
        agent = super().__new__(cls)
        agent._arguments = arguments, keywords  # so that `replace` can call a subclass's own constructor again
        return agent

    def __init__(self, **settings: Any) -> None:
        declared = settings_of(type(self))
        for name in settings.keys() - declared.keys():
            raise InputError(f"{self.name}: no setting {name!r}. {self._advice_on(name)}")
        self._schedules: dict[str, Schedule] = {}
        self._setting_names = tuple(declared)
        self._given, self._assigned = frozenset(settings), frozenset[str]()
        for name, setting in declared.items():
            value = settings.get(name, getattr(type(self), name, REQUIRED))
            if value is REQUIRED:
                raise InputError(
                    f"{self.name}: the setting {name!r} needs a value. If it is learned state instead, "
                    f"declare it as `{name}: Learned[...]`."
                )
            setattr(self, name, setting.validate(copy.deepcopy(value), self.name))
        self.check_settings()

    @property
    def name(self) -> str:
        return type(self).__name__

    def settings(self) -> dict[str, Any]:
        return {name: self._schedules.get(name, getattr(self, name)) for name in self._setting_names}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.given_settings().items())})"

    def given_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings().items() if name in self._given}

    def check_settings(self) -> None:
        """Refuse a mix of settings that cannot do what it says."""
        for name in self.fixed_after_setup:
            if isinstance(self.settings()[name], Schedule):
                raise InputError(f"{self.name}: {name} is read only once, so it cannot follow a schedule.")

    def revalidate(self) -> None:
        """Check settings that were assigned after construction."""
        for name, value in self.settings().items():
            if name not in self._schedules:
                self.__dict__[name] = settings_of(type(self))[name].validate(value, self.name)
        self.check_settings()

    def follow_schedules(self) -> dict[str, Schedule]:
        """Let each scheduled setting read as its float at `self.progress`. Returns the schedules."""
        self._schedules = {name: value for name, value in self.settings().items() if isinstance(value, Schedule)}
        for name, schedule in self._schedules.items():
            vars(self)[name] = schedule(self.progress)  # an assignment would replace the schedule
        return self._schedules

    def _advice_on(self, unknown: str) -> str:
        if isinstance(vars(type(self)).get(unknown), int | float | str):
            return f"Annotate it to make it one: `{unknown}: float = ...`."
        return suggestion(unknown, settings_of(type(self)))
