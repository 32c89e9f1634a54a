"""Turns whatever an agent has learned into plain values and arrays, and back, so nobody lists what to save.

A snapshot names no class. Objects are restored into a template: the same object as set-up builds it.
"""

import copy
import itertools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from rlsandbox.core.errors import InputError
from rlsandbox.core.tensors import as_array

_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, Counter, OrderedDict)}
_SHAREABLE = (np.ndarray, list, dict, set, deque)


class UnsavableError(InputError):
    """Some state cannot be stored without pickle."""


def is_state(value: object) -> bool:
    """False for a function or a class, which `setup` makes anew."""
    return not callable(value) or (hasattr(value, "state_dict") and not isinstance(value, type))


def capture_attributes(attributes: dict[str, Any], owner: str, *, exact: bool) -> dict[str, Any]:
    """Like `capture` for each, but two names for one array or container stay two names for one."""
    snapshots: dict[str, Any] = {}
    first_names: dict[int, str] = {}
    for name, value in sorted(attributes.items()):
        first = first_names.setdefault(id(value), name) if isinstance(value, _SHAREABLE) else name
        snapshots[name] = capture(value, f"{owner}.{name}", exact=exact) if first == name else {"same_as": first}
    arrays = [name for name in first_names.values() if exact and isinstance(attributes[name], np.ndarray)]
    for one, other in itertools.combinations(arrays, 2):
        if np.may_share_memory(attributes[one], attributes[other]):
            raise UnsavableError(f"{owner}.{one} and {other} view the same memory. Keep an index instead of a view.")
    return snapshots


def restore_attributes(snapshots: dict[str, Any], attributes: dict[str, Any]) -> None:
    templates, reused = dict(attributes), set()
    for name, snapshot in snapshots.items():
        if isinstance(snapshot, dict) and "same_as" in snapshot:
            attributes[name] = attributes[snapshot["same_as"]]
        else:
            template = templates.get(name)
            try:
                attributes[name] = restore(snapshot, None if id(template) in reused else template)
            except UnsavableError as error:
                raise UnsavableError(f"self.{name}: {error}") from None
            reused.add(id(template))


def capture(value: Any, name: str, *, exact: bool = False) -> Any:
    """`value` as a tree for an archive. With `exact`, refuse what would only be saved in part."""

    def part(item: Any, suffix: str = "[...]") -> Any:
        return capture(item, name + suffix, exact=exact)

    torch = sys.modules.get("torch")  # no tensor exists unless someone has imported torch
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value
    if isinstance(value, np.number | np.bool_):
        return {"scalar": value.item(), "dtype": value.dtype.name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.random.Generator):
        return {"generator": part(value.bit_generator.state)}
    if torch and isinstance(value, torch.Tensor):
        if exact and value.grad_fn is not None:
            raise UnsavableError(f"{name} holds a tensor that is part of an autograd graph.")
        return {"tensor": as_array(value), "dtype": str(value.dtype).removeprefix("torch.")}
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return {"state_dict": part(value.state_dict())}
    if isinstance(value, dict):
        kind = {} if type(value) is dict else {"mapping": type(value).__name__}
        if all(isinstance(key, str) and key.replace(".", "_").isidentifier() for key in value):
            return {"named": {key: part(item, f".{key}") for key, item in value.items()}, **kind}
        return {"pairs": [[part(key), part(item)] for key, item in value.items()], **kind}
    if type(value) is deque:
        return {"deque": [part(item) for item in value], "maxlen": value.maxlen}
    if type(value) in _CONTAINERS.values():
        return {"items": [part(item) for item in value], "kind": type(value).__name__}
    raise UnsavableError(
        f"{name} is a {type(value).__name__}, which cannot be saved without pickle. Keep learned state in "
        "numbers, arrays, tensors and plain containers, or give the class state_dict and load_state_dict."
    )


def restore(snapshot: Any, template: Any = None) -> Any:
    """The value that `snapshot` was captured from, reusing `template` where others may refer to it."""
    match snapshot:
        case np.ndarray():
            fits = isinstance(template, np.ndarray) and template.flags.writeable
            if fits and (template.shape, template.dtype) == (snapshot.shape, snapshot.dtype):
                template[...] = snapshot
                return template
            return snapshot.copy()
        case {"scalar": number, "dtype": dtype}:
            return np.dtype(dtype).type(number)
        case {"generator": state}:
            generator = template if isinstance(template, np.random.Generator) else np.random.default_rng()
            generator.bit_generator.state = restore(state)
            return generator
        case {"tensor": array}:
            return _restore_tensor(array, snapshot.get("dtype", array.dtype.name), template)
        case {"state_dict": state}:
            if template is None:
                raise UnsavableError(
                    "A network or optimizer can only be restored if setup() creates it, or one like it in its list."
                )
            template.load_state_dict(restore(state))
            return template
        case {"named": named}:
            return _refill(template, snapshot.get("mapping", "dict"), list(named.items()))
        case {"pairs": pairs}:
            return _refill(template, snapshot.get("mapping", "dict"), [(restore(key), item) for key, item in pairs])
        case {"deque": items, "maxlen": maxlen}:
            return deque(_restore_items(items, template), maxlen)
        case {"items": items, "kind": kind}:
            return _CONTAINERS[kind](_restore_items(items, template))
    return snapshot


def _restore_items(items: list[Any], template: Any) -> list[Any]:
    """Where a list of networks has grown, the new ones are restored into copies of the last that set-up made."""
    old = list(template) if isinstance(template, list | tuple | deque) else []
    spare = old[-1] if old and hasattr(old[-1], "load_state_dict") else None
    return [restore(item, old[index] if index < len(old) else copy.deepcopy(spare)) for index, item in enumerate(items)]


def _restore_tensor(array: np.ndarray, dtype: str, template: Any) -> Any:
    import torch

    tensor = torch.tensor(array, dtype=getattr(torch, dtype))
    if isinstance(template, torch.Tensor) and template.is_leaf and template.shape == array.shape:
        template.data.copy_(tensor)
        return template
    return tensor


def _refill(template: Any, kind: str, pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """A defaultdict's factory cannot be stored, so it comes from the template, as do its items' templates."""
    if type(template).__name__ != kind and kind not in _MAPPINGS:
        raise UnsavableError(f"A {kind} can only be restored if setup() creates it.")
    mapping: dict[Any, Any] = template if type(template).__name__ == kind else _MAPPINGS[kind]()
    fills_itself = isinstance(mapping, defaultdict) and mapping.default_factory
    restored = [(key, restore(item, mapping[key] if fills_itself else mapping.get(key))) for key, item in pairs]
    mapping.clear()
    for key, item in restored:
        mapping[key] = item
    return mapping
