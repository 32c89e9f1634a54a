"""From a Gymnasium id to what makes its env."""

import dataclasses
import importlib
import importlib.util
import warnings
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlsandbox.core.errors import InputError, import_extra, missing_extra, suggestion
from rlsandbox.core.importing import import_own


def find_spec(env_id: str) -> EnvSpec:
    """The id's spec with its class resolved, so that workers need neither the registry nor the module."""
    module, _, name = env_id.rpartition(":")
    try:
        if module:
            import_own(module)
        if name not in gymnasium.registry:
            _register_known_package(name)
        with warnings.catch_warnings(action="ignore"):
            spec = gymnasium.envs.registration._find_spec(name)
        return _resolved(spec)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise missing_dependency(env_id, error) from error
    except gymnasium.error.DeprecatedEnv as error:
        raise InputError(f"no env {env_id!r}. {error}") from error
    except gymnasium.error.Error as error:
        hint = suggestion(name, gymnasium.registry)
        if not hint.startswith("Did you mean"):
            hint = "See `rlsandbox list`. For an env of your own, write module:Id-v0 or file.py:function."
        raise InputError(f"no env {env_id!r}. {hint}") from error


def _register_known_package(env_id: str) -> None:
    if env_id.startswith(("MiniGrid-", "BabyAI-")):
        import_extra("minigrid", "minigrid", env_id)
    elif env_id.startswith("MinAtar/") and not any(name.startswith("MinAtar/") for name in gymnasium.registry):
        if not importlib.util.find_spec("minatar"):
            raise InputError(f"{env_id} needs MinAtar: pip install minatar")
        importlib.import_module("minatar.gym").register_envs()


def _resolved(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def specs_of_others() -> dict[str, EnvSpec]:
    return {
        name: _resolved(spec) if str(spec.entry_point).startswith("__main__:") else spec
        for name, spec in gymnasium.registry.items()
        if not str(getattr(spec.entry_point, "__module__", spec.entry_point)).startswith("gymnasium.")
    }


def missing_dependency(name: str, error: Exception) -> InputError:
    for extra in ("box2d", "mujoco"):
        if extra in str(error).lower():
            return missing_extra(extra, name)
    return InputError(f"cannot load {name}: {error}")
