"""Any Stable-Baselines3 algorithm as an agent, with its own settings and its quirks absorbed."""

import copy
import importlib
import importlib.util
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, NoReturn, Self

import numpy as np
from gymnasium import Space, spaces
from pydantic import Field
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.her import HerReplayBuffer
from torch import nn

from rlsandbox.agents.base import Agent
from rlsandbox.agents.deep.replay import Replay
from rlsandbox.agents.sb3_views import ArrayView, DictView, SpacesOnly, suits_cnn
from rlsandbox.agents.schedules import Schedule
from rlsandbox.agents.settings import Count, CountFromZero, NonNegative, Probability, Setting, Size
from rlsandbox.core.errors import InputError, require_memory, suggestion, whole_number
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.limits import LIMITS
from rlsandbox.networks.devices import require_device
from rlsandbox.records.snapshots import capture, restore

_SET_BY_US = {"env", "seed", "verbose", "tensorboard_log", "stats_window_size", "_init_setup_model"}
_READ_BY_US = ("action_masks", "detect_images")
_FROM_THE_LOOP = ("observation_statistics", "world_seeds", "_longest_episodes")
_TAKE_SCHEDULES = {"learning_rate", "clip_range", "clip_range_vf"}
_HOLD_STEPS = {"buffer_size": "a replay buffer", "n_steps": "a rollout", "batch_size": "a batch"}
_BOUNDS: dict[str, Any] = {
    **dict.fromkeys(("gamma", "gae_lambda", "tau", "exploration_fraction"), Probability),
    **dict.fromkeys(("exploration_initial_eps", "exploration_final_eps"), Probability),
    **dict.fromkeys(("buffer_size", "target_update_interval", "train_freq"), Count),
    **dict.fromkeys(("batch_size", "n_epochs", "n_steps"), Size),
    **dict.fromkeys(("learning_rate", "clip_range", "max_grad_norm"), NonNegative),
    "learning_starts": CountFromZero,
    "gradient_steps": Annotated[int, Field(le=LIMITS["size"])],  # -1 stands for one for each step
    "action_masks": bool,
}


class SB3(Agent):
    """`SB3("PPO", n_steps=512)`, or `SB3(TRPO)` with any such class. It trains in its library's own loop."""

    detect_images: bool = True
    """Give a Dict with a large image to a policy with a CNN, and make MiniGrid's codes one-hot."""

    trained_by = "stable-baselines3"

    def __init__(self, algorithm: str | type[BaseAlgorithm], **settings: Any) -> None:
        self._algorithm = _find_algorithm(algorithm) if isinstance(algorithm, str) else algorithm
        self._defaults = _defaults_of(self._algorithm) | {name: getattr(self, name) for name in _READ_BY_US}
        for name in settings.keys() - self._defaults.keys():
            raise InputError(f"{self.name}: no setting {name!r}. {suggestion(name, self._defaults)}")
        self._chosen = {name: self._validate(name, value) for name, value in settings.items()}
        super().__init__(**{name: self.settings()[name] for name in _READ_BY_US})
        if self.action_masks:
            self._require_maskable()
        if self.is_maskable and self.action_masks is None:  # to ask for it is to ask for masks, even Taxi's
            vars(self)["action_masks"] = True
        if (device := self.settings()["device"]) != "auto":  # the library would fall back to the CPU without a word
            require_device(device, self.name)
        self._model: Any = None
        self._unloaded: dict[str, Any] | None = None
        self._was_loaded = False
        self.memory: Any = None  # of a recurrent policy, within an episode

    @property
    def name(self) -> str:
        return f"sb3:{self._algorithm.__name__}"

    @property
    def is_maskable(self) -> bool:
        return "action_masks" in inspect.signature(self._algorithm.predict).parameters

    @property
    def model(self) -> Any:
        """The Stable-Baselines3 model itself."""
        self.require_trained()
        if self._model is None:
            self.setup()
            self.load_state_dict(self._unloaded or {})
        return self._model

    def settings(self) -> dict[str, Any]:
        return self._defaults | self.given_settings()

    def given_settings(self) -> dict[str, Any]:
        is_known = self._algorithm.__module__.partition(".")[0] in ("stable_baselines3", "sb3_contrib")
        return {"algorithm": self._algorithm.__name__ if is_known else self._algorithm, **self._chosen}

    def replace(self, **settings: Any) -> Self:
        return type(self)(self._algorithm, **self._chosen | settings)

    def revalidate(self) -> None:
        """Its settings cannot be assigned, so they are as they were validated."""

    def follow_schedules(self) -> dict[str, Schedule]:
        return {}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _READ_BY_US and name in vars(self):
            raise InputError(f"{self.name}: its settings cannot be assigned. Use replace({name}=...).")
        super().__setattr__(name, value)

    def check_actions(self, actions: Space[Any]) -> None:
        """Each algorithm checks for itself, in `setup`."""

    def make_encoder(self, observations: Space[Any]) -> Callable[[Any], Any]:
        kind = self._kind_of_policy(observations)
        if kind == "MultiInput" and isinstance(observations, spaces.Dict):
            return DictView(observations)
        return ArrayView(observations, codes=self.detect_images and kind != "Cnn", has_cnn=kind == "Cnn")

    def _kind_of_policy(self, observations: Space[Any]) -> str:
        if policy := self._chosen.get("policy"):
            names = [policy] if isinstance(policy, str) else [base.__name__ for base in policy.__mro__]
            return next((kind for kind in ("MultiInput", "Cnn") if any(kind in name for name in names)), "Mlp")
        if not isinstance(observations, spaces.Dict):
            return "Cnn" if suits_cnn(observations) else "Mlp"
        has_goals = issubclass(self._chosen.get("replay_buffer_class") or object, HerReplayBuffer)
        return (
            "MultiInput" if has_goals or (self.detect_images and any(map(suits_cnn, observations.values()))) else "Mlp"
        )

    def setup(self) -> None:
        env = SpacesOnly(self.encoders[0], self.spaces[0].actions)
        arguments: dict[str, Any] = {
            name: _by_remaining_progress(value) if isinstance(value, Schedule) else copy.deepcopy(value)
            for name, value in ({name: self._defaults[name] for name in ("policy", "device")} | self._chosen).items()
            if name not in _READ_BY_US
        }
        if arguments["policy"] is None:
            prefix = self._kind_of_policy(self.spaces[0].observations)
            arguments["policy"] = next(name for name in self._algorithm.policy_aliases if name.startswith(prefix))
        seen = env.observation_space
        arrays = seen.values() if isinstance(seen, spaces.Dict) else [seen]
        for name, holder in _HOLD_STEPS.items():
            if size := self.settings().get(name):
                needed = sum(Replay.bytes_needed(size, each.shape or (), np.dtype(each.dtype)) for each in arrays)
                require_memory(needed, f"{holder} of {size:,} steps", f"Lower {name}.")
        try:
            self._model = self._algorithm(env=env, seed=self.random_index(2**31), **arguments)
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"Stable-Baselines3 refuses: {error}. Change the algorithm or its settings.") from error
        self._model.set_logger(Logger(None, []))

    def begin_episode(self) -> None:
        self.memory = None

    def env_action(self, observation: Any) -> Any:
        mask = {"action_masks": self.latest_by_task[0].mask} if self.is_maskable else {}
        state = self.encoders[0](observation)
        action, self.memory = self.model.predict(state, self.memory, deterministic=True, **mask)
        return self.to_env_action(action)

    def as_module(self, task: int | None = None) -> nn.Module:
        from rlsandbox.agents.exporting.sb3 import as_module

        self.checked_task(task)
        return as_module(self)

    def with_mask_and_info(self, task: int, action_mask: Any, info: Mapping[str, Any] | None) -> Any:
        if action_mask is not None:
            self._require_maskable()
        return super().with_mask_and_info(task, action_mask, info)

    def _require_maskable(self) -> None:
        if not self.is_maskable:
            raise InputError(f"{self.name} cannot heed action masks. Use sb3:MaskablePPO, from sb3-contrib.")

    def mask_caveat(self, reads: Collection[str]) -> str:
        return "" if self.is_maskable else "it cannot heed the env's action masks. sb3:MaskablePPO does."

    def weights_before_any_update(self) -> object:
        return None if self.model._n_updates or self._was_loaded else digest(list(self.model.policy.parameters()))

    def to_env_action(self, action: Any) -> Any:
        actions = self.spaces[0].actions
        if isinstance(actions, spaces.Discrete):
            return int(action) + int(actions.start)
        return action + actions.start if isinstance(actions, spaces.MultiDiscrete) else action

    def choose(self, state: Any) -> NoReturn:
        raise TypeError(f"{self.name} chooses inside its own loop. Use predict.")

    def learn(self, *step: Any) -> NoReturn:
        raise TypeError(f"{self.name} learns inside its own loop. Use train.")

    def losses(self) -> dict[str, float]:
        logged = self.model.logger.name_to_value
        return {tag.removeprefix("train/"): float(value) for tag, value in logged.items() if tag.endswith("loss")}

    def diagnostics(self) -> dict[str, float]:
        losses = self.losses()
        values = {"learning_rate": self.model.lr_schedule(1 - self.progress)}
        if main := next((name for name in ("loss", "critic_loss", "value_loss") if name in losses), None):
            values["loss"] = losses[main]
        if hasattr(self.model, "exploration_schedule"):
            values["epsilon"] = self.model.exploration_schedule(1 - self.progress)
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def can_resume(self) -> bool:
        return False

    def state_dict(self, *, exact: bool = False) -> dict[str, Any]:
        model = self.model
        tensors = {name: getattr(model, name) for name in model._get_torch_save_params()[1]}
        state = {"parameters": model.get_parameters(), "tensors": tensors} | ({"memory": self.memory} if exact else {})
        state |= {name: getattr(self, name) for name in _FROM_THE_LOOP}
        return {name: capture(value, self.name) for name, value in state.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._was_loaded = True
        vars(self).update({name: restore(state.get(name, ())) for name in _FROM_THE_LOOP})
        self._model.set_parameters(restore(state["parameters"]), device=self._model.device)
        for name, tensor in restore(state["tensors"]).items():
            if tensor is not None:
                getattr(self._model, name).data.copy_(tensor)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _model=self.model if self.spaces else None)
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        """A model holds its env and autograd graphs, which cannot be copied. Its weights travel instead."""
        return vars(self) | ({"_model": None, "_unloaded": self.state_dict()} if self._model else {})

    def _validate(self, name: str, value: Any) -> Any:
        default = self._defaults[name]
        hint = _BOUNDS.get(name) or _kind_of(self._algorithm, name, default)
        if name == "train_freq" and isinstance(value, list | tuple):  # such as (1, "episode")
            return tuple(value)
        if name == "policy_kwargs" and isinstance(value, dict):
            for width in _widths(value.get("net_arch")):
                whole_number("each width in net_arch", width, most=LIMITS["size"])
        is_function = callable(value) and not isinstance(value, Schedule)
        if hint is None or is_function or (value is None and default is None):
            return value
        value = Setting.of(name, [hint]).validate(value, self.name)
        if isinstance(value, Schedule) and name not in _TAKE_SCHEDULES:
            raise InputError(f"{self.name}: {name} cannot follow a schedule. Give a number.")
        return value


def _find_algorithm(name: str) -> type[BaseAlgorithm]:
    known: dict[str, type[BaseAlgorithm]] = {}
    for library in ("stable_baselines3", "sb3_contrib"):
        if importlib.util.find_spec(library):
            members = vars(importlib.import_module(library))
            known |= {
                key: kind for key, kind in members.items() if isinstance(kind, type) and issubclass(kind, BaseAlgorithm)
            }
    for key, kind in known.items():
        if key.lower() == name.lower():
            return kind
    hint = suggestion(f"sb3:{name}", [f"sb3:{key}" for key in known])
    raise InputError(f"no agent 'sb3:{name}'. {hint} For more algorithms: pip install sb3-contrib")


def _defaults_of(algorithm: type[BaseAlgorithm]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for base in algorithm.__mro__:  # a subclass that takes **kwargs also has the settings of its base
        parameters = inspect.signature(base).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty} | defaults
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    # Its own default device is a GPU where there is one, which would make results depend on the machine.
    return {name: value for name, value in defaults.items() if name not in _SET_BY_US} | {
        "policy": None,
        "device": "cpu",
    }


def _kind_of(algorithm: type[BaseAlgorithm], name: str, default: Any) -> type | None:
    """That of its default, unless it is declared a float and its default is written as a whole number."""
    declared = [inspect.signature(base).parameters.get(name) for base in algorithm.__mro__]
    if any(each and each.annotation in (float, "float") for each in declared):
        return float
    return type(default) if isinstance(default, bool | int | float) else None


def _widths(net_arch: Any) -> list[Any]:
    """It is a list of widths, or a dict with one for each network."""
    if isinstance(net_arch, dict | list | tuple):
        parts = net_arch.values() if isinstance(net_arch, dict) else net_arch
        return [width for part in parts for width in _widths(part)]
    return [] if net_arch is None else [net_arch]


def _by_remaining_progress(schedule: Schedule) -> Callable[[float], float]:
    return lambda remaining: schedule(1 - remaining)
