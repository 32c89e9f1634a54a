"""From what a user calls an env (an id, a function or an instance) to checked, identical copies of it."""

import dataclasses
import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from rlsandbox.core.errors import InputError, missing_extra, notices, suggestion
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.plain import as_plain
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.envs import trust
from rlsandbox.envs.protocol import checked_env, name_of, try_out
from rlsandbox.envs.trust import Env

_USE_A_FUNCTION = "Pass a function that makes the env instead."


class EnvSource:
    """Makes copies of one env, in any process. Keyword arguments go to the id's or the function's env."""

    def __init__(self, env: "EnvLike", /, **arguments: Any) -> None:
        self.id = env if isinstance(env, str) else None
        self.arguments = arguments
        self._maker: Callable[..., Any] | None = None
        if isinstance(env, str):
            spec = _find_spec(env)
            if spec.entry_point is FrozenLakeEnv and _draws_a_map({**spec.kwargs, **arguments}):
                self.arguments = {**arguments, "desc": generate_random_map(seed=0)}
            self._maker = functools.partial(gymnasium.make, spec, disable_env_checker=True)
        elif callable(env):
            self._maker = env
        elif arguments:
            raise InputError(f"an env instance cannot take the arguments {arguments}. {_USE_A_FUNCTION}")
        # A function may call gymnasium.make on an id that only this process has registered.
        self._registered = _specs_of_others() if callable(env) else {}
        self._frozen: bytes | None = None
        self._fingerprint = ""
        self.original: Env = checked_env(self._first_env() if self._maker else env)
        self.code = [None if self.id else self._maker, *map(type, trust.layers(self.original))]
        """The function and the classes that make it."""
        self.name = self.id or name_of(self.original)
        self.observation_space = self.original.observation_space
        self.action_space = self.original.action_space
        self.time_limit = trust.time_limit(self.original)
        self.why_no_table = trust.why_no_table(self.original)
        self.table = trust.transition_table(self.original)
        self.grid = trust.grid_layout(self.original)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "original"}

    def make(self) -> Env:
        """A new copy that has not been reset."""
        self.prepare_copies()
        env: Env = cloudpickle.loads(self._frozen) if self._frozen else self._construct()
        return env

    def identity(self) -> dict[str, Any]:
        """Plain data that changes when the env's arguments, attributes, wrappers or code do."""
        self.prepare_copies()
        arguments = {name: as_plain(value) for name, value in self.arguments.items()}
        return {"id": self.id, "arguments": arguments, "code and attributes": self._fingerprint}

    def is_same_as(self, other: "EnvSource") -> bool:
        return _fingerprint(self.original) == _fingerprint(other.original)

    def prepare_copies(self) -> None:
        """Make sure that all copies will be one and the same env, which speaks Gymnasium's protocol."""
        if self._fingerprint:
            return
        fingerprint = _fingerprint(self.original)
        if self._maker is None:
            self._frozen = self._freeze(fingerprint, _USE_A_FUNCTION)
            # What an earlier episode left in it is no part of what it is.
            fingerprint = _after_reset(*(cloudpickle.loads(self._frozen) for _ in range(2))) or fingerprint
        elif (second := self._construct()).unwrapped is self.original.unwrapped:
            self._frozen = self._freeze(fingerprint, "Let the function build a new env at each call.")
        elif _fingerprint(second) != fingerprint:
            self._frozen = self._freeze(fingerprint, "Seed whatever its constructor draws.")
            if settled := _after_reset(cloudpickle.loads(self._frozen), second):
                fingerprint = settled
            else:
                notices.warning(
                    "%s comes out differently each time it is built, so all runs use one copy, and a later launch "
                    "cannot add to them. Seed what its constructor draws.",
                    self.name,
                )
        self._fingerprint = digest(fingerprint, None if self.id else self._maker)
        if self.table is None:
            try_out(self.make())

    def _freeze(self, fingerprint: str, remedy: str) -> bytes:
        try:
            frozen: bytes = cloudpickle.dumps(self.original)
            copy = cloudpickle.loads(frozen)
        except Exception as error:
            raise InputError(f"{self.name} cannot be copied ({error}). {remedy}") from error
        if _fingerprint(copy) != fingerprint:
            raise InputError(f"{self.name} would not survive copying: its copy loses attributes. {remedy}")
        return frozen

    def _construct(self) -> Any:
        assert self._maker is not None
        for name, spec in self._registered.items():
            gymnasium.registry.setdefault(name, spec)
        with GlobalRandomness(0):
            return self._maker(**self.arguments)

    def _first_env(self) -> Any:
        name = self.id or getattr(self._maker, "__name__", "the env")
        try:
            return self._construct()
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            raise _missing_dependency(name, error) from error
        except Exception as error:
            if self.id is None and not isinstance(error, gymnasium.error.Error):
                raise  # a bug in the user's function: its traceback is the best message
            cause = error.__cause__ or error
            given = f" with {self.arguments}" if self.arguments else ""
            raise InputError(f"cannot make {name}{given}: {type(cause).__name__}: {cause}") from error


EnvLike = str | Callable[..., Env] | Env | EnvSource


def as_source(env: EnvLike) -> EnvSource:
    return env if isinstance(env, EnvSource) else EnvSource(env)


def _find_spec(env_id: str) -> EnvSpec:
    """The id's spec with its class resolved, so that workers need neither the registry nor the module."""
    module, _, name = env_id.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        with warnings.catch_warnings(action="ignore"):
            spec = gymnasium.envs.registration._find_spec(name)
        return _resolved(spec)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise _missing_dependency(env_id, error) from error
    except gymnasium.error.DeprecatedEnv as error:
        raise InputError(f"no env {env_id!r}. {error}") from error
    except gymnasium.error.Error as error:
        hint = suggestion(name, gymnasium.registry)
        if not hint.startswith("Did you mean"):
            hint = "See `rlsandbox list`. If a package registers it, write module:Id-v0."
        raise InputError(f"no env {env_id!r}. {hint}") from error


def _resolved(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def _specs_of_others() -> dict[str, EnvSpec]:
    return {
        name: _resolved(spec) if str(spec.entry_point).startswith("__main__:") else spec
        for name, spec in gymnasium.registry.items()
        if not str(getattr(spec.entry_point, "__module__", spec.entry_point)).startswith("gymnasium.")
    }


def _missing_dependency(name: str, error: Exception) -> InputError:
    if "box2d" in str(error).lower():
        return missing_extra("box2d", name)
    return InputError(f"cannot load {name}: {error}")


def _draws_a_map(arguments: dict[str, Any]) -> bool:
    return arguments.get("desc") is None and arguments.get("map_name", "4x4") is None


def _after_reset(one: Env, other: Env) -> str | None:
    """The fingerprint that a seeded reset leaves in both, or None if they still differ."""
    try:
        for env in (one, other):
            with GlobalRandomness(0):
                env.reset(seed=0)
    except Exception:  # for the run to report, with its traceback
        return None
    return fingerprint if (fingerprint := _fingerprint(one)) == _fingerprint(other) else None


def _fingerprint(env: Env) -> str:
    bookkeeping = ("env", "spec", "_cached_spec", "_np_random", "_np_random_seed")
    return digest(
        [
            (type(layer), {name: value for name, value in vars(layer).items() if name not in bookkeeping})
            for layer in trust.layers(env)
            if type(layer) is not gymnasium.wrappers.PassiveEnvChecker  # it keeps the first data that it saw
        ]
    )
