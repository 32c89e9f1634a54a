"""What every agent is: settings, learned state, and hooks that a loop calls."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from rlsandbox.agents.configurable import Configurable
from rlsandbox.agents.readings import EnvReading
from rlsandbox.agents.scalers import Scaler
from rlsandbox.agents.settings import Learned
from rlsandbox.agents.state import (
    capture_state,
    copy_state_from_class,
    note_what_setup_made,
    restore_state,
    starting_state,
)
from rlsandbox.core.errors import EnvError, InputError
from rlsandbox.core.traced import mark_overrides
from rlsandbox.core.traced import traced as traced
from rlsandbox.envs.driver import Latest
from rlsandbox.envs.encoders import ArrayEncoder
from rlsandbox.envs.masks import checked_mask, mask_size
from rlsandbox.envs.normalisation import Statistics
from rlsandbox.envs.scaling import Scaling

if TYPE_CHECKING:
    from torch import nn

    from rlsandbox.agents.deep.replay import Replay

AgentT = TypeVar("AgentT", bound="Agent")


class TaskSpaces(NamedTuple):
    observations: Space[Any]
    actions: Space[Any]


class Agent(Configurable, ABC):
    """Subclass it, declare settings as annotated attributes, and write `choose` and `learn`.

    Hooks see states, which are encoded observations, and actions counted from 0. Whatever else they
    keep on `self` is learned state, and is checkpointed and saved.
    """

    action_masks: bool | None = None
    """Whether to heed the env's masks. By default all are heeded but Taxi's own."""

    multi_task: ClassVar[bool] = False
    """Whether one agent can learn several envs at once, telling them apart by `self.task`."""
    trained_by: ClassVar[str] = ""
    """Set where another library's loop does the training."""
    mask_hint: ClassVar[str] = "self.action_mask"
    not_saved: ClassVar[frozenset[str]] = frozenset(
        {"spaces", "encoders", "input_scalings", "latest_by_task", "_layers_as_built"}
    )
    """Attributes that `attach` makes."""
    rehearsal_caps: ClassVar[Mapping[str, int]] = MappingProxyType({})
    """The highest values of settings at which a few dozen made-up steps are cheap and reach every hook."""

    spaces: Learned[tuple[TaskSpaces, ...]] = ()
    encoders: Learned[list[Callable[[Any], Any]]]
    rng: Learned[np.random.Generator]
    task: Learned[int] = 0
    observation_statistics: Learned[tuple[Statistics, ...]] = ()
    """For each task, those of the `NormalizeObservation` that it learned under."""
    world_seeds: Learned[tuple[int, ...]] = ()
    """For each task, what set up the `Simulator` that it learned on."""
    _longest_episodes: Learned[tuple[int, ...]] = ()
    """For each task, the steps of the longest episode that it has finished in training."""
    latest_by_task: Learned[list[Latest]]
    input_scalings: Learned[tuple[Scaling, ...]] = ()
    """Those that `scaler` gave in `attach`, in order."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        mark_overrides(cls)

    # Hooks

    def setup(self) -> None:
        """Create the learned state. The spaces and `self.rng` are known by now."""

    def begin_episode(self) -> None:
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
        """How observations become states: by default, flat float32 arrays with discrete parts one-hot."""
        return ArrayEncoder(observations, compact=False)

    def score_module(self) -> "nn.Module | None":
        """For `as_module`, where `greedy` is your own: from a batch of states to a score for each action."""
        return None

    # For users

    @property
    def n_actions(self) -> int:
        return int(self.spaces[self.task].actions.n)  # type: ignore[attr-defined]

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.encoders[self.task].shape  # type: ignore[attr-defined, no-any-return]

    @property
    def state_dtype(self) -> np.dtype[Any]:
        return self.encoders[self.task].dtype  # type: ignore[attr-defined, no-any-return]

    @EnvReading
    def info(self) -> Mapping[str, Any]:
        """What came with the latest observation: in `learn`, that is with `next_state`."""
        latest = self.latest_by_task[self.task]
        latest.info_was_read = True
        return latest.info

    @EnvReading
    def action_mask(self) -> np.ndarray:
        """True for each action that is legal after the latest observation."""
        mask = self.latest_by_task[self.task].mask
        return ~np.zeros(self.n_actions, bool) if mask is None else mask

    def random_index(self, count: int) -> int:
        """A uniform draw from 0 to `count` - 1: like `rng.integers`, but several times quicker."""
        return int(self.rng.random() * count)

    def predict(
        self,
        observation: Any,
        task: int | None = None,
        *,
        action_mask: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """The greedy action, in the env's own values. Hooks read `info`, and a mask in it holds too."""
        self.task = task = self.checked_task(task)
        if action_mask is None and info is None:
            return self.env_action(observation)
        with self.with_mask_and_info(task, action_mask, info):
            return self.env_action(observation)

    def encode(self, observation: Any, task: int | None = None) -> Any:
        """The state that hooks get for one of the env's observations."""
        task = self.checked_task(task)
        return self.encoders[task](observation)

    def as_module(self, task: int | None = None) -> "nn.Module":
        """The greedy policy as a module of its own, from a batch of the env's observations to their actions."""
        from rlsandbox.agents.exporting.policy import as_module

        return as_module(self, self.checked_task(task))

    def replace(self, **settings: Any) -> Self:
        """An untrained agent like this one, with some settings changed."""
        arguments, keywords = self._arguments
        agent = type(self)(*arguments, **keywords | settings)
        for name in self._assigned - settings.keys():
            setattr(agent, name, self._schedules.get(name, vars(self)[name]))  # settings() would read them all
        if not self.spaces:
            for name, value in starting_state(self).items():
                vars(agent).setdefault(name, copy.deepcopy(value, {id(self): agent}))
        return agent

    def save(self, path: str | Path, *, replay: bool = True) -> None:
        """Write what `load_agent` reads. Without its `replay` buffer, a DQN takes far less room."""
        from rlsandbox.agents.storage import save_agent

        save_agent(self if replay else self.without_replay(), Path(path))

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

    def attach(self, spaces: Sequence[TaskSpaces], rng: np.random.Generator, scaler: Scaler | None = None) -> None:
        """Fit an untrained agent to its envs. An agent that scales its inputs has them scaled by `scaler`."""
        if len(spaces) > 1 and not self.multi_task:
            raise InputError(f"{self.name} learns one env at a time. To share a trunk between envs, use DQN.")
        try:
            for task in spaces:
                self.check_actions(task.actions)
            self.spaces, self.rng = tuple(spaces), rng
            self.latest_by_task = [Latest() for _ in spaces]
            copy_state_from_class(self)
            self.follow_schedules()
            self.encoders = []
            for index, task in enumerate(spaces):
                self.task = index
                self.encoders.append(self.make_encoder(task.observations))
            self.task = 0
            self.setup()
            note_what_setup_made(self)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def check_actions(self, actions: Space[Any]) -> None:
        if not isinstance(actions, Discrete):
            raise InputError(
                f"needs Discrete actions, and the env has {actions}. Use sb3:PPO or sb3:SAC, or wrap the "
                "env in gymnasium.wrappers.DiscretizeAction."
            )

    def enter_episode(self) -> None:
        """What the loop calls before each episode. It is apart so that `begin_episode` needs no `super()`."""
        self.begin_episode()

    def act(self, state: Any) -> int:
        """The action that the loop takes now."""
        return self.choose(state)

    def env_action(self, observation: Any) -> Any:
        state, mask = self.encoders[self.task](observation), self.latest_by_task[self.task].mask
        action = self.greedy(state) if mask is None else self.greedy_among(state, mask)
        return int(action + self.spaces[self.task].actions.start)  # type: ignore[attr-defined]

    def remember_mask(self, state: Any, mask: np.ndarray, terminated: bool) -> None:
        """What the loop calls with each new state, once the env has given a mask."""

    def forget_masks(self) -> None:
        """What the loop calls on an env that starts without one."""

    def greedy_among(self, state: Any, mask: np.ndarray) -> int:
        if not mask[action := self.greedy(state)]:
            raise self.illegal_action("greedy", action)
        return action

    def illegal_action(self, hook: str, action: int) -> EnvError:
        return EnvError(
            f"{self.name}.{hook} returned {action}, which the env's action mask forbids",
            f"Choose among {self.mask_hint}, or set action_masks=False.",
        )

    def watched_parts(self) -> dict[str, object]:
        """Objects or classes, by label, whose attributes a rehearsal watches beside the agent's own."""
        return {}

    def required_reads(self) -> dict[str, str]:
        """What a rehearsal must read besides the settings, each with the refusal if it does not."""
        return {}

    def mask_caveat(self, reads: Collection[str]) -> str:
        """Where an env's masks did not hold, if anywhere. `reads` are those of a rehearsal of the user's code."""
        return ""

    def untouched_by_acting(self) -> Collection[str]:
        """The attributes that the stock `greedy` never changes, so that a copy to evaluate may share them."""
        return ()

    def statistics_for(self, task: int) -> Statistics:
        return self.observation_statistics[task] if self.observation_statistics else []

    def weights_before_any_update(self) -> object:
        """A digest, for an agent with a network that has yet to learn. It tells when a budget was too small."""
        return None

    @contextlib.contextmanager
    def with_mask_and_info(self, task: int, action_mask: Any, info: Mapping[str, Any] | None) -> Iterator[None]:
        """As if the env had just given these."""
        if action_mask is None and info and self.action_masks is not False:
            action_mask = info.get("action_mask")
        latest = self.latest_by_task[task]
        before = latest.mask, latest.info
        latest.mask, latest.info = checked_mask(action_mask, mask_size(self.spaces[task].actions)), info or {}
        try:
            yield
        finally:
            latest.mask, latest.info = before

    def diagnostics(self) -> dict[str, float]:
        """The built-in metrics since the last call. They are apart so that `metrics` needs no `super()`."""
        return {}

    def start_training(self) -> None:
        """Get ready to train, from a new episode."""

    def replay_of(self, task: int) -> "Replay | None":
        """The steps that it has stored from that task's env, if it stores any."""
        return None

    def adopt_changes(self) -> None:
        """What the loop calls after a periodic method, which may have replaced anything."""

    def stop_training(self) -> None:
        """Get ready to be evaluated."""

    def without_replay(self) -> Self:
        """The agent, or a view of it that leaves out the experience that acting has no use for."""
        return self

    def can_resume(self) -> bool:
        """Whether `state_dict` holds all that is needed to go on exactly."""
        return True

    def state_dict(self, *, exact: bool = False) -> dict[str, Any]:
        """The learned state as plain data. A checkpoint is `exact`; a saved agent may leave things out."""
        return capture_state(self, exact=exact)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore_state(self, state)

    def checked_task(self, task: int | None) -> int:
        """The task that a user means. Among several, a guess would play with the wrong head."""
        self.require_trained()
        count = len(self.spaces)
        if task is None and count > 1:
            raise InputError(f"this {self.name} has learned {count} tasks. Say which one, from task=0 to {count - 1}.")
        if task is not None and not 0 <= task < count:
            raise InputError(f"no task {task}: this {self.name} has tasks 0 to {count - 1}.")
        return task or 0

    def require_trained(self) -> None:
        if not self.spaces:
            raise InputError(f"this {self.name} is untrained. train() returns a trained copy: agent = train(...).")
