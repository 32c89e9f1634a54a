"""Which of an agent's attributes are learned state, and that state as plain data with no secret in it."""

import contextlib
import copy
from collections import ChainMap
from typing import TYPE_CHECKING, Any

from rlsandbox.core.errors import InputError
from rlsandbox.core.privacy import is_long_secret, placeholders, swapped
from rlsandbox.records.layer_state import changed_since, loose_attributes, set_loose_attributes
from rlsandbox.records.snapshots import (
    UnsavableError,
    capture,
    capture_attributes,
    is_state,
    restore,
    restore_attributes,
)
from rlsandbox.records.structure import layers_of, training_parts_of

if TYPE_CHECKING:
    from rlsandbox.agents.base import Agent

_BOOKKEEPING = frozenset(
    {"_schedules", "_setting_names", "_given", "_assigned", "_arguments", "_secrets", "_structure_as_built"}
)
_LAYER_ATTRIBUTES = "(attributes of layers)"
_REPLACED_LAYERS = "(layers that setup did not build)"


def copy_state_from_class(agent: "Agent") -> None:
    """A list, a dict or an array on the class becomes the agent's own, or all its runs would share it."""
    for name, value in ChainMap(*(dict(vars(base)) for base in type(agent).__mro__)).items():
        is_constant = isinstance(value, int | float | str | frozenset | None) or hasattr(value, "__get__")
        if is_state(value) and not (is_constant or name in vars(agent) or name.startswith(("__", "_abc_"))):
            with contextlib.suppress(UnsavableError):  # a table of functions, say, is no state
                capture(value, name)
                if (own := copy.deepcopy(value)) is not value:
                    setattr(agent, name, own)


def note_what_setup_made(agent: "Agent") -> None:
    """`setup` makes these secrets and layers' numbers again on loading, so they are stored only if they change."""
    secrets = {name: value for name, value in vars(agent).items() if is_long_secret(name, value)}
    vars(agent).update(_layers_as_built=loose_attributes(vars(agent)), _secrets=secrets)
    vars(agent)["_structure_as_built"] = _structure(agent)


def _structure(agent: "Agent") -> dict[str, str]:
    return layers_of(vars(agent)) | training_parts_of(vars(agent))


def _replaced(agent: "Agent", now: dict[str, str]) -> dict[str, str]:
    built = vars(agent).get("_structure_as_built", {})
    return {name: each for name, each in now.items() if built.get(name, each) != each}


def learned_attributes(agent: "Agent", *, exact: bool = False) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(agent).items()
        # A hook may change a numeric setting, such as a counter, so a checkpoint keeps those too.
        if name not in _BOOKKEEPING | agent.not_saved
        and (name not in agent._setting_names or (exact and isinstance(value, int | float | list | dict)))
        and is_state(value)
        and not (isinstance(value, str) and vars(agent).get("_secrets", {}).get(name) == value)
    }


def starting_state(agent: "Agent") -> Any:
    """What training starts from besides the settings: earlier learning, or attributes that were assigned."""
    if agent.trained_by:
        return agent.state_dict() if agent.spaces else None
    if agent.spaces:
        return learned_attributes(agent, exact=True)
    return {name: value for name, value in vars(agent).items() if name not in {*_BOOKKEEPING, *agent._setting_names}}


def capture_state(agent: "Agent", *, exact: bool) -> dict[str, Any]:
    learned = learned_attributes(agent, exact=exact)
    if exact and (replaced := _replaced(agent, _structure(agent))):
        raise UnsavableError(f"a hook has changed {next(iter(replaced))}, which setup would not build again.")
    if replaced := _replaced(agent, layers_of(vars(agent))):
        learned[_REPLACED_LAYERS] = replaced
    if changed := changed_since(loose_attributes(learned), vars(agent).get("_layers_as_built", {})):
        learned[_LAYER_ATTRIBUTES] = changed
    return swapped(capture_attributes(learned, agent.name, exact=exact), placeholders(agent.settings()))


def restore_state(agent: "Agent", state: dict[str, Any]) -> None:
    secrets = {placeholder: secret for secret, placeholder in placeholders(agent.settings()).items()}
    state, layers = swapped(state, secrets), layers_of(vars(agent))
    for name, saved in (restore(state.get(_REPLACED_LAYERS)) or {}).items():
        if layers.get(name) != saved:
            raise InputError(
                f"this {agent.name} was saved with {saved} as its {name}, where setup builds {layers.get(name)}. "
                "Load it with a subclass whose setup makes that change."
            )
    restore_attributes({name: each for name, each in state.items() if name != _REPLACED_LAYERS}, vars(agent))
    set_loose_attributes(vars(agent), vars(agent).pop(_LAYER_ATTRIBUTES, {}))
