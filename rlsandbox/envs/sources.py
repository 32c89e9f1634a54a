"""From what a user calls an env (an id, a function or an instance) to checked, identical copies of it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from rlsandbox.core.definitions import is_library_code, module_of
from rlsandbox.core.errors import InputError, notices
from rlsandbox.core.files_read import noting_files_read
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.importing import find_in
from rlsandbox.core.plain import as_plain
from rlsandbox.core.privacy import without_home
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.envs import masks, trust
from rlsandbox.envs.attributes import Digests, digest_of_env, digests_by_layer, physics_of
from rlsandbox.envs.copying import deep_copy, pickled
from rlsandbox.envs.finite import FiniteMDP
from rlsandbox.envs.generators import seeded_reset
from rlsandbox.envs.ids import find_spec, missing_dependency, specs_of_others
from rlsandbox.envs.minigrid import described_space
from rlsandbox.envs.protocol import checked_env, name_of, try_out
from rlsandbox.envs.random_play import Spreads, spreads_in_play
from rlsandbox.envs.seeding import Seeding, seeding_of
from rlsandbox.envs.simulator import Simulator
from rlsandbox.envs.trust import Env

_USE_A_FUNCTION = "Pass a function that makes the env instead."
_known_spreads: dict[tuple[str, str], Spreads] = {}
"""Of Gymnasium's own envs, by their digests. The play takes as long as 2,000 steps of compiled training."""


class EnvSource:
    """Makes copies of one env, in any process. Keyword arguments go to the id's or the function's env."""

    def __init__(self, env: "EnvLike", /, **arguments: Any) -> None:
        named = env if isinstance(env, str) else None
        if named and (function := _function_in_file(named)):
            env = function
        self.id = env if isinstance(env, str) else None
        self.arguments = arguments
        self._maker: Callable[..., Any] | None = None
        if isinstance(env, str):
            spec = find_spec(env)
            if spec.entry_point is FrozenLakeEnv and _draws_a_map({**spec.kwargs, **arguments}):
                self.arguments = {**arguments, "desc": generate_random_map(seed=0)}
            self._maker = functools.partial(gymnasium.make, spec, disable_env_checker=True)
        elif callable(env):
            self._maker = env
        elif arguments:
            raise InputError(f"an env instance cannot take the arguments {arguments}. {_USE_A_FUNCTION}")
        # A function may call gymnasium.make on an id that only this process has registered.
        self._registered = specs_of_others() if callable(env) else {}
        self._frozen: bytes | None = None
        self._digest = ""
        with noting_files_read() as self.files_read:
            self.original: Env = checked_env(self._first_env() if self._maker else env)
        self.code = [None if self.id else self._maker, *map(type, trust.layers(self.original))]
        """The function and the classes that make it."""
        self.name = without_home(self.id or (named.rpartition(":")[2] if named else name_of(self.original)))
        self.observation_space = described_space(list(trust.layers(self.original)))
        self.action_space = self.original.action_space
        self.time_limit = trust.time_limit(self.original)
        self.why_no_table = trust.why_no_table(self.original)
        self.why_no_simulator = trust.why_no_simulator(self.original)
        self.is_as_shipped = trust.is_as_shipped(self.original)
        self.table = trust.transition_table(self.original)
        self.grid = trust.grid_layout(self.original)
        self._masks_by_default = masks.holds_by_default(self.original)
        self.is_simulator = isinstance(self.original.unwrapped, Simulator)
        is_library = module_of(type(self.original.unwrapped)).startswith(("gymnasium.", "rlsandbox."))
        self.is_known = self.table is not None or (self.is_as_shipped and is_library)
        """A table, or an env of Gymnasium's or rlsandbox's, follows its seed and keeps nothing over a reset."""
        self.announced: set[str] = set()
        """What the user has been told of it."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "original"}

    def make(self) -> Env:
        """A new copy that has not been reset."""
        self.prepare_copies()
        env: Env = cloudpickle.loads(self._frozen) if self._frozen else self._construct()
        return env

    def spare_copy(self) -> Env:
        """One to try things on, with none of `make`'s checks, which would close the original."""
        return self.make() if self._digest else deep_copy(self.original, {})

    def identity(self) -> dict[str, Any]:
        """What the user has stated of it, as plain data."""
        return {"id": self.id, "arguments": as_plain(self.arguments)}

    def as_made(self) -> dict[str, Any]:
        """Plain data that changes when the env's arguments, attributes, wrappers or own code do."""
        self.prepare_copies()
        return self.identity() | {"code and attributes": self._digest}

    @functools.cached_property
    def made_of(self) -> object:
        """All that a fingerprint of it must cover."""
        self.prepare_copies()
        return self._digest, self._as_built[1], self.code, self.arguments

    @functools.cached_property
    def spreads(self) -> Spreads:
        """Of its wide observations in random play."""
        if not (self.is_known and self.id):
            return self._spreads_in_play()
        if self._as_built not in _known_spreads:
            _known_spreads[self._as_built] = self._spreads_in_play()
        return _known_spreads[self._as_built]

    def _spreads_in_play(self) -> Spreads:
        """On a copy, where one can be made."""
        with contextlib.ExitStack() as stack:
            try:
                env = stack.enter_context(contextlib.closing(self.spare_copy()))
            except Exception:
                env = stack.enter_context(contextlib.closing(self._construct())) if self._maker else self.original
            return spreads_in_play(env, self.observation_space)

    @functools.cached_property
    def seeding(self) -> Seeding:
        is_fixed_on_purpose = any(getattr(each, "__name__", "") == "ReseedWrapper" for each in self.code)  # MiniGrid's
        return Seeding() if self.is_known or is_fixed_on_purpose else seeding_of(self.make)

    @functools.cached_property
    def attributes_as_built(self) -> list[Digests]:
        with contextlib.closing(self.make()) as env:
            return digests_by_layer(env)

    def lasting_attributes(self, played: Env) -> list[str]:
        """The user's own in which a copy that was played on still differs from a new one, after the same reset."""
        if self.is_known or all(is_library_code(type(layer)) for layer in trust.layers(played)):
            return []
        with contextlib.closing(self.make() if self._digest else self._construct()) as new:
            if not (reset_alike(played) and reset_alike(new)):
                return []
            return [
                f"{type(layer).__name__}.{name}"
                for layer, own, anew in zip(trust.layers(played), *map(digests_by_layer, (played, new)), strict=True)
                for name in own
                if own[name] != anew.get(name) and not is_library_code(type(layer))
            ]

    def may_give_masks(self, action_masks: bool | None) -> bool:
        """Masks that hold for an agent with this setting, that is. Only a table tells for sure."""
        is_heeded = self._masks_by_default if action_masks is None else action_masks
        if is_heeded is None:
            raise InputError(
                f"cannot tell whether the action mask of {self.name} is Taxi's own, as a copy of the env cannot be "
                "made or stepped. Set action_masks=True to heed the mask, or action_masks=False to ignore it."
            )
        return is_heeded and (self.table is None or self.table.legal is not None)

    def is_same_as(self, other: "EnvSource") -> bool:
        return self._as_built == other._as_built

    @functools.cached_property
    def _as_built(self) -> tuple[str, str]:
        return digest_of_env(self.original), physics_of(self.original)

    def prepare_copies(self) -> None:
        """Make sure that all copies will be one and the same env, which speaks Gymnasium's protocol."""
        if self._digest:
            return
        with contextlib.ExitStack() as spares:
            self._digest = digest(self._settle(spares), None if self.id else self._maker)
        if self.table is None:
            with noting_files_read() as read_in_steps:  # a cache may spare the runs this reading
                try_out(self.make())
            self.files_read |= read_in_steps

    def _settle(self, spares: contextlib.ExitStack) -> str:
        """Decides how copies are made, and gives their digest. The envs that it builds go into `spares`."""

        def thawed() -> Env:
            return spares.enter_context(contextlib.closing(cloudpickle.loads(self._frozen)))

        built, _ = self._as_built
        if self._maker is None:
            self._frozen = self._freeze(_USE_A_FUNCTION)
            # What an earlier episode left in it is no part of what it is.
            return _after_reset(thawed(), thawed()) or built
        if (second := self._construct()).unwrapped is self.original.unwrapped:
            self._frozen = self._freeze("Let the function build a new env at each call.")
            return built
        spares.callback(self.original.close)
        spares.callback(second.close)
        if digest_of_env(second) == built:
            return built
        self._frozen = self._freeze("Seed whatever its constructor draws.")
        if settled := _after_reset(thawed(), second):
            return settled
        notices.warning(
            "%s comes out differently each time it is built, so all runs use one copy, and a later launch "
            "cannot add to them. Seed what its constructor draws.",
            self.name,
        )
        return built

    def _freeze(self, remedy: str) -> bytes:
        try:
            frozen = pickled(self.original)
            thawed = cloudpickle.loads(frozen)
        except Exception as error:
            raise InputError(f"{self.name} cannot be copied ({error}). {remedy}") from error
        with contextlib.closing(thawed):
            if (digest_of_env(thawed), physics_of(thawed)) != self._as_built:
                raise InputError(f"{self.name} would not survive copying: its copy loses edits or attributes. {remedy}")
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
            raise missing_dependency(name, error) from error
        except Exception as error:
            if self.id is None and not isinstance(error, gymnasium.error.Error):
                raise  # a bug in the user's function: its traceback is the best message
            cause = error.__cause__ or error
            given = f" with {self.arguments}" if self.arguments else ""
            raise InputError(f"cannot make {name}{given}: {type(cause).__name__}: {cause}") from error


EnvLike = str | Callable[..., Env] | Env | EnvSource


def as_source(env: EnvLike) -> EnvSource:
    """For a study, which works on copies."""
    source = env if isinstance(env, EnvSource) else EnvSource(env)
    source.prepare_copies()
    return source


def as_finite_mdp(env: EnvLike) -> FiniteMDP:
    """The same MDP, for an env whose table is known, such as "Taxi-v4"."""
    with opened(env) as (source, _):
        if source.table is None:
            raise InputError(f"{source.name} is not known to be a finite MDP: {source.why_no_table}.")
        return FiniteMDP.from_table(source.table)


@contextlib.contextmanager
def opened(env: EnvLike) -> Iterator[tuple[EnvSource, Env]]:
    """For one call, which uses an instance itself. An env that it had to build is closed afterwards."""
    source = env if isinstance(env, EnvSource) else EnvSource(env)
    used = source.make() if source is env else source.original
    with contextlib.nullcontext() if used is env else contextlib.closing(used):
        yield source, used


def _function_in_file(name: str) -> Callable[..., Env] | None:
    """What `file.py:function` names. An id after the colon is one that the file registers."""
    location, _, function = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"name the function that makes the env too: {name}:make_env.")
    if not (location.endswith(".py") and function.isidentifier()):
        return None
    found: Callable[..., Env] = find_in(location, function, "function")
    return found


def _draws_a_map(arguments: dict[str, Any]) -> bool:
    return arguments.get("desc") is None and arguments.get("map_name", "4x4") is None


def _after_reset(one: Env, other: Env) -> str | None:
    """The digest that a seeded reset leaves in both, or None if they still differ."""
    if not (reset_alike(one) and reset_alike(other)):
        return None
    return found if (found := digest_of_env(one)) == digest_of_env(other) else None


def reset_alike(env: Env) -> bool:
    try:
        with GlobalRandomness(0):
            seeded_reset(env, 0)
    except Exception:  # for the run to report, with its traceback
        return False
    return True
