"""Tells whether a method is still the very code that a short cut was written to match.

stock.json holds a digest of each such method's source. An override, a patch and an edit all differ from it, and
then the method itself runs. After editing one and its short cut alike, renew the digests with `make stock`.
"""

import functools
import hashlib
import importlib
import inspect
import json
import re
import tokenize
import types
from pathlib import Path

_RECORD = Path(__file__).with_name("stock.json")
_DOCSTRING_OR_COMMENT = re.compile(r'""".*?"""|#[^\n]*', re.DOTALL)


def is_stock(owner: object, *methods: str) -> bool:
    """`is_stock(agent, "DQN.choose")`: whether `agent.choose` is DQN's, as recorded."""
    return first_changed(owner, *methods) is None


def first_changed(owner: object, *methods: str) -> str | None:
    kind, shadows = (owner, {}) if isinstance(owner, type) else (type(owner), vars(owner))
    for method in methods:
        name = method.rpartition(".")[2]
        if name in shadows or _digest(getattr(kind, name, None)) != _recorded()[method]:
            return name
    return None


def _digest(member: object) -> str | None:
    function = member.fget if isinstance(member, property) else member
    return _source_digest(function.__code__) if isinstance(function, types.FunctionType) else None


@functools.lru_cache(maxsize=1024)
def _source_digest(code: types.CodeType) -> str | None:
    try:
        source = inspect.getsource(code)
    except (OSError, SyntaxError, tokenize.TokenError):  # typed at a prompt, or its file has changed since
        return None
    lines = [line.rstrip() for line in _DOCSTRING_OR_COMMENT.sub("", source).splitlines() if line.strip()]
    return hashlib.sha256("\n".join([code.co_qualname, *lines]).encode()).hexdigest()[:16]


@functools.cache
def _recorded() -> dict[str, str]:
    return {
        method: digest for methods in json.loads(_RECORD.read_bytes()).values() for method, digest in methods.items()
    }


def current_record() -> dict[str, dict[str, str | None]]:
    """What stock.json would hold for the source as it is now."""
    return {
        module: {
            method: _digest(functools.reduce(getattr, method.split("."), importlib.import_module(module)))
            for method in methods
        }
        for module, methods in json.loads(_RECORD.read_bytes()).items()
    }


if __name__ == "__main__":
    _RECORD.write_text(json.dumps(current_record(), indent=1) + "\n")
