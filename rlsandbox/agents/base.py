"""What every agent is: settings, learned state, and hooks that a loop calls."""

import contextlib
import copy
import dataclasses
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from rlsandbox.agents.hooks import names_reached
from rlsandbox.agents.schedules import Schedule
from rlsandbox.agents.settings import REQUIRED, Learned, settings_of
from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.envs.spaces import ArrayEncoder
from rlsandbox.records.layer_state import changed_since, loose_attributes, set_loose_attributes
from rlsandbox.records.snapshots import UnsavableError, capture, capture_attributes, is_state, restore_attributes

_BOOKKEEPING = frozenset({"_schedules", "_setting_names", "_given", "_assigned", "_arguments"})
_LAYER_ATTRIBUTES = "(attributes of layers)"
_CALLED_FROM_OUTSIDE = ("__init__", "attach", "start_training", "enter_episode", "act", "learn", "predict", "metrics")

AgentT = TypeVar("AgentT", bound="Agent")


class TaskSpaces(NamedTuple):
    observations: Space[Any]
    actions: Space[Any]


class Counter:
    """A count that hooks can read. Unlike a property, it gives way to a subclass's own attribute of that name."""

    def __init__(self, fget: Callable[[Any], int]) -> None:
        self.fget, self.__doc__ = fget, fget.__doc__

    def __get__(self, agent: "Agent | None", owner: type) -> Any:
        return self if agent is None else self.fget(agent)


class Agent(ABC):
    """Subclass it, declare settings as annotated attributes, and write `choose` and `learn`.

    Hooks see states, which are encoded observations, and actions counted from 0. Whatever else they
    keep on `self` is learned state, and is checkpointed and saved.
    """

    multi_task: ClassVar[bool] = False
    """Whether one agent can learn several envs at once, telling them apart by `self.task`."""
    trained_by: ClassVar[str] = ""
    """Set where another library's loop does the training."""
    fixed_after_setup: ClassVar[frozenset[str]] = frozenset()
    """Settings that shape the learned state, so that a later change could not take effect."""
    not_saved: ClassVar[frozenset[str]] = frozenset({"spaces", "encoders", "_layers_as_built"})
    """Attributes that follow from the settings and the spaces."""
    _read_when_defined: ClassVar[frozenset[str]] = frozenset()

    spaces: Learned[tuple[TaskSpaces, ...]] = ()
    encoders: Learned[list[Callable[[Any], Any]]]
    rng: Learned[np.random.Generator]
    task: Learned[int] = 0
    progress: Learned[float] = 0.0
    """The share of the budget that is spent."""
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._read_when_defined |= names_reached(cls, *_CALLED_FROM_OUTSIDE)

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

    # Hooks

    def setup(self) -> None:  # noqa: B027
        """Create the learned state. The spaces and `self.rng` are known by now."""

    def begin_episode(self) -> None:  # noqa: B027
        """Called before the first action of each training episode."""

    @abstractmethod
    def choose(self, state: Any) -> int:
        """The action to take while training."""

    @abstractmethod
    def learn(self, state: Any, action: int, reward: float, next_state: Any, terminated: bool, truncated: bool) -> None:
        """Learn from one step."""

    def greedy(self, state: Any) -> int:
        """The action to take when evaluated. It must not learn."""
        return self.choose(state)

    def metrics(self) -> dict[str, float]:
        """Numbers to log now, each under `train/<name>`."""
        return {}

    def make_encoder(self, observations: Space[Any]) -> Callable[[Any], Any]:
        """How observations become states: by default, flat arrays with discrete parts one-hot."""
        return ArrayEncoder(observations, stretch=False)

    # For users

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def n_actions(self) -> int:
        return int(self.spaces[self.task].actions.n)  # type: ignore[attr-defined]

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.encoders[self.task].shape  # type: ignore[attr-defined, no-any-return]

    @property
    def state_dtype(self) -> np.dtype[Any]:
        return self.encoders[self.task].dtype  # type: ignore[attr-defined, no-any-return]

    def random_index(self, count: int) -> int:
        """A uniform draw from 0 to `count` - 1: like `rng.integers`, but several times quicker."""
        return int(self.rng.random() * count)

    def predict(self, observation: Any, task: int = 0) -> Any:
        """The greedy action, in the env's own values."""
        self.require_trained()
        self.task = task
        start = self.spaces[task].actions.start  # type: ignore[attr-defined]
        return int(self.greedy(self.encoders[task](observation)) + start)

    def settings(self) -> dict[str, Any]:
        return {name: self._schedules.get(name, getattr(self, name)) for name in self._setting_names}

    def replace(self, **settings: Any) -> Self:
        """An untrained agent like this one, with some settings changed."""
        arguments, keywords = self._arguments
        agent = type(self)(*arguments, **keywords | settings)
        for name in self._assigned - settings.keys():
            setattr(agent, name, self.settings()[name])
        if not self.spaces:
            for name, value in (self.starting_state() or {}).items():
                vars(agent).setdefault(name, copy.deepcopy(value, {id(self): agent}))
        return agent

    def save(self, path: str | Path, *, replay: bool = True) -> None:
        """Write what `load_agent` reads. Without its `replay` buffer, a DQN takes far less room."""
        from rlsandbox.agents.storage import save_agent

        save_agent(self if replay else self.without_replay(), Path(path))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.given_settings().items())})"

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if name in attributes.get("_setting_names", ()):
            self._schedules.pop(name, None)
            is_reassignment = name in attributes and attributes[name] is not value
            if is_reassignment and self.spaces and name in self.fixed_after_setup:
                raise InputError(f"{self.name}: {name} cannot change once it is trained. Use replace({name}=...).")
            if is_reassignment:
                attributes |= {"_given": self._given | {name}, "_assigned": self._assigned | {name}}
        try:
            object.__setattr__(self, name, value)
        except AttributeError:  # a property without a setter
            if getattr(self, name) != value:
                raise InputError(f"self.{name} cannot be assigned, as agents use that name. Rename it.") from None

    # For loops and studies

    def given_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings().items() if name in self._given}

    def check_settings(self) -> None:
        """Refuse a mix of settings that cannot do what it says."""
        for name in self.fixed_after_setup:
            if isinstance(self.settings()[name], Schedule):
                raise InputError(f"{self.name}: {name} is read only once, so it cannot follow a schedule.")
        for name in filter(self.override_ignores, filter(self._is_asked_for, self._setting_names)):
            value = self.settings()[name]
            remedy = f"Set {name}=False" if value is True else "Leave it out"
            raise InputError(
                f"{self.name}: {name}={value!r} would do nothing, because the hook that reads it is overridden. "
                f"{remedy}, or use self.{name} in your own."
            )

    def override_ignores(self, name: str) -> bool:
        """Whether a class that it derives from used this setting or method, in code that an override has cut off."""
        return name in self._read_when_defined and name not in names_reached(self, *_CALLED_FROM_OUTSIDE)

    def revalidate(self) -> None:
        """Check settings that were assigned after construction."""
        for name, value in self.settings().items():
            if name not in self._schedules:
                self.__dict__[name] = settings_of(type(self))[name].validate(value, self.name)
        self.check_settings()

    def attach(self, spaces: Sequence[TaskSpaces], rng: np.random.Generator) -> None:
        """Fit an untrained agent to its envs."""
        if len(spaces) > 1 and not self.multi_task:
            raise InputError(f"{self.name} learns one env at a time. To share a trunk between envs, use DQN.")
        try:
            for task in spaces:
                self.check_actions(task.actions)
            self.spaces, self.rng = tuple(spaces), rng
            self.copy_state_from_class()
            self.follow_schedules()
            self.encoders = [self.make_encoder(task.observations) for task in spaces]
            self.setup()
            self._layers_as_built = loose_attributes(vars(self))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def copy_state_from_class(self) -> None:
        """A list, a dict or an array on its class becomes its own, or all its runs would share it."""
        for name, value in ChainMap(*(dict(vars(base)) for base in type(self).__mro__)).items():
            is_constant = isinstance(value, int | float | str | frozenset | None) or hasattr(value, "__get__")
            if is_state(value) and not (is_constant or name in vars(self) or name.startswith(("__", "_abc_"))):
                with contextlib.suppress(UnsavableError):  # a table of functions, say, is no state
                    capture(value, name)
                    if (own := copy.deepcopy(value)) is not value:
                        setattr(self, name, own)

    def check_actions(self, actions: Space[Any]) -> None:
        if not isinstance(actions, Discrete):
            raise InputError(
                f"needs Discrete actions, and the env has {actions}. Use sb3:PPO or sb3:SAC, or wrap the "
                "env in gymnasium.wrappers.DiscretizeAction."
            )

    def follow_schedules(self) -> dict[str, Schedule]:
        """Let each scheduled setting read as its float at `self.progress`. Returns the schedules."""
        self._schedules = {name: value for name, value in self.settings().items() if isinstance(value, Schedule)}
        for name, schedule in self._schedules.items():
            vars(self)[name] = schedule(self.progress)  # an assignment would replace the schedule
        return self._schedules

    def enter_episode(self) -> None:
        """What the loop calls before each episode. It is apart so that `begin_episode` needs no `super()`."""
        self.begin_episode()

    def act(self, state: Any) -> int:
        """The action that the loop takes now."""
        return self.choose(state)

    def diagnostics(self) -> dict[str, float]:
        """The built-in metrics since the last call. They are apart so that `metrics` needs no `super()`."""
        return {}

    def start_training(self) -> None:  # noqa: B027
        """Get ready to train, from a new episode."""

    def stop_training(self) -> None:  # noqa: B027
        """Get ready to be evaluated."""

    def without_replay(self) -> Self:
        """The agent, or a view of it that leaves out the experience that acting has no use for."""
        return self

    def can_resume(self) -> bool:
        """Whether `state_dict` holds all that is needed to go on exactly."""
        return True

    def starting_state(self) -> Any:
        """What training starts from besides the settings: earlier learning, or attributes that were assigned."""
        if self.spaces:
            return self._learned(exact=True)
        return {name: value for name, value in vars(self).items() if name not in {*_BOOKKEEPING, *self._setting_names}}

    def state_dict(self, *, exact: bool = False) -> dict[str, Any]:
        """The learned state as plain data. A checkpoint is `exact`; a saved agent may leave things out."""
        learned = self._learned(exact=exact)
        if changed := changed_since(loose_attributes(learned), vars(self).get("_layers_as_built", {})):
            learned[_LAYER_ATTRIBUTES] = changed
        return capture_attributes(learned, self.name, exact=exact)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore_attributes(state, vars(self))
        set_loose_attributes(vars(self), vars(self).pop(_LAYER_ATTRIBUTES, {}))

    def _learned(self, *, exact: bool) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            # A hook may change a numeric setting, such as a counter, so a checkpoint keeps those too.
            if name not in _BOOKKEEPING | self.not_saved
            and (name not in self._setting_names or (exact and isinstance(value, int | float | list | dict)))
            and is_state(value)
        }

    def require_trained(self) -> None:
        if not self.spaces:
            raise InputError(f"this {self.name} is untrained. train() returns a trained copy: agent = train(...).")

    def _is_asked_for(self, name: str) -> bool:
        """Whether the user chose a setting's value, or a subclass switched it on."""
        value = self.settings()[name]
        defaults = [vars(base)[name] for base in type(self).__mro__ if name in vars(base)] or [REQUIRED]
        if isinstance(value, bool):
            return value and defaults[-1] is False
        return name in self._given and (isinstance(value, np.ndarray) or value != defaults[0])

    def _advice_on(self, unknown: str) -> str:
        if isinstance(vars(type(self)).get(unknown), int | float | str):
            return f"Annotate it to make it one: `{unknown}: float = ...`."
        return suggestion(unknown, settings_of(type(self)))
