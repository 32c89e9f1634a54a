"""Results folders get shared, so secrets and the user's home folder are kept out of them."""

import ast
import contextlib
import functools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

HIDDEN = "<hidden>"
Tree = TypeVar("Tree")

# api_key and authToken, but neither keyboard, tokenizer nor author.
_SECRET_NAME = re.compile(
    r"(?i:secret|passw(or)?d|passphrase|passcode|credentials?|authori[sz]ation|authentication)"
    r"|(?i:keys?|tokens?|auth|pwd|creds|cookie|(db|admin|user)_?pass)(?![a-z])"
)
# reward_key names an entry of a dict, and pad_token a word. Any key that is not listed here stays hidden.
_KEY_OF_DATA = re.compile(
    r"(?<![a-z])(action|column|cost|done|feature|goal|group|image|info|input|label|mask|metric|obs|observation|output"
    r"|pixel|reward|score|sort|state|success|target|task)s?[_-]?keys?$|(?<![a-z])(bos|eos|mask|pad|stop)[_-]?tokens?$",
    re.IGNORECASE,
)
_SECRET_IN_TEXT = re.compile(
    r"://[^/\s]*:[^/\s]+@|://\S*[?&]\w*(key|token|secret|password)="
    r"""|^bearer \S+$|\b(password|pwd)['"]?\s*[=:]""",
    re.IGNORECASE,
)
_NAMES_THE_NEXT = re.compile(r"authorization|--(api.?key|token|password)", re.IGNORECASE)  # in a list of texts
_ASSIGNMENT = re.compile(r"""([\w.-]+)(['"]?\s*[=:]\s*)""")
_QUOTED_OR_REST = re.compile(r"""'[^']*'|"[^"]*"|.*""", re.DOTALL)
_SHORTEST_SECRET = 4
"""Shorter text turns up everywhere by chance."""


def is_secret(name: str, value: Any) -> bool:
    """By its name, or as a text with a password in it. A number counts only if it could be a PIN."""
    if not isinstance(value, Mapping) and any(map(_SECRET_IN_TEXT.search, _texts(value))):
        return True
    if isinstance(value, list | tuple) and any(map(_NAMES_THE_NEXT.fullmatch, _texts(value))):
        return True
    if not (names := list(_SECRET_NAME.finditer(_KEY_OF_DATA.sub("", name)))):
        return False
    if isinstance(value, int):
        return names[-1].end() == len(name) and len(str(value)) >= _SHORTEST_SECRET and not isinstance(value, bool)
    return any(_texts(value))


def is_long_secret(name: str, value: Any) -> bool:
    """For a name that is no argument's, where "key" more often means a key of a dict."""
    return isinstance(value, str) and len(value) >= 2 * _SHORTEST_SECRET and is_secret(name, value)


def secrets_in(plain: Any) -> list[str]:
    """The secrets among named values, at any depth, as text."""
    if isinstance(plain, list | tuple):
        return [secret for item in plain for secret in secrets_in(item)]
    found: list[str] = []
    for name, value in plain.items() if isinstance(plain, Mapping) else ():
        found += (_texts(value) or [str(value)]) if is_secret(str(name), value) else secrets_in(value)
    return [secret for secret in found if len(secret) >= _SHORTEST_SECRET]


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    spellings = [form for secret in secrets for form in (secret, repr(secret)[1:-1])]
    return without_home(swapped(text, dict.fromkeys(spellings, HIDDEN)))


def without_home(text: str) -> str:
    return "~".join(split_at_home(text))


def split_at_home(text: str) -> list[str]:
    return _home_pattern(os.path.expanduser("~")).split(text)  # noqa: PTH111 (pathlib raises for a user without one)


def shareable_command(words: Sequence[str], secrets: Iterable[str] = ()) -> str:
    """Hides `--token VALUE`, `api_key=VALUE`, and the known `secrets` wherever they stand."""
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        follows_flag = re.fullmatch(r"-[\w-]+", before) and not word.startswith("--")
        shown.append(HIDDEN if follows_flag and is_secret(before, _literal(word)) else _without_assigned_secrets(word))
    return without_secrets(shlex.join(shown), secrets)


def with_texts(tree: Any, change: Callable[[str], str]) -> Any:
    """Plain values with `change` applied to each text in them."""
    if isinstance(tree, dict):
        return {key: with_texts(value, change) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [with_texts(item, change) for item in tree]
    return change(tree) if isinstance(tree, str) else tree


def placeholders(settings: Mapping[str, Any]) -> dict[str, str]:
    """One for each secret. Whoever has the settings can put the secrets back."""
    return {secret: f"<secret {index}>" for index, secret in enumerate(secrets_in(settings))}


def swapped(tree: Tree, swaps: Mapping[str, str]) -> Tree:
    if not swaps:
        return tree
    pattern = re.compile("|".join(map(re.escape, sorted(swaps, key=len, reverse=True))))
    return cast(Tree, with_texts(tree, lambda text: pattern.sub(lambda found: swaps[found[0]], text)))


def _without_assigned_secrets(word: str) -> str:
    for assignment in _ASSIGNMENT.finditer(word):
        value = next(_QUOTED_OR_REST.finditer(word, assignment.end()))
        if is_secret(assignment[1], _literal(value[0])):
            return word[: value.start()] + HIDDEN + _without_assigned_secrets(word[value.end() :])
    return HIDDEN if is_secret("", word) else word


def _literal(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text.capitalize())  # true and none, as options spell them
    return text


def _texts(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [] if "$object" in value else _texts(list(value.values()))
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []


@functools.cache
def _home_pattern(home: str) -> re.Pattern[str]:
    """A container's user may have the root for a home, and that names nobody."""
    paths = [path for path in (Path(home), Path(home).resolve()) if Path(home).is_absolute() and path.name]
    spellings = {form for path in paths for form in (str(path), path.as_posix())}
    spellings |= {form.replace("\\", "\\\\") for form in spellings}  # as repr and JSON write it
    return re.compile(rf"(?<![\w.~-])(?:{'|'.join(map(re.escape, sorted(spellings))) or '(?!)'})(?![\w-]|\.\w)")
