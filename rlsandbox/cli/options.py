"""The options that several commands share, and how their text is read."""

import ast
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from rlsandbox.core.errors import InputError, suggestion, whole_number

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where results go. Repeat it to continue. [default: a new folder in runs/]"),
]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Worker processes. [default: one for each core]")]
Scheduler = Annotated[str | None, typer.Option(metavar="tcp://HOST:PORT", help="Send the runs to this Dask scheduler.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Move aside stored runs that differ from those asked for.")
]
AcceptChanges = Annotated[
    bool, typer.Option("--accept-changes", help="Pool runs from before and after an edit to code, and say so.")
]
Seeds = Annotated[str, typer.Option(metavar="N", help="A count, or a list such as 3,7,11 or [3].")]
Steps = Annotated[str | None, typer.Option(metavar="N", help="The budget in env steps, such as 1e5.")]
Episodes = Annotated[str | None, typer.Option(metavar="N", help="The budget in episodes, in place of steps.")]
Engine = Annotated[str, typer.Option(metavar="NAME", help="auto, compiled or reference.")]
EvalEpisodes = Annotated[
    str | None, typer.Option(metavar="N", help="Episodes in a sampled evaluation. [default: 10, and 100 in the last]")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Such as gamma=0.9, hidden=[64,64] or epsilon=linear:1:0.1:0.2."),
]
EnvArguments = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="KEY=VALUE", help="Passed to the env, such as is_slippery=false."),
]

EvalEnvArguments = Annotated[
    list[str] | None,
    typer.Option("--eval-env-arg", metavar="KEY=VALUE", help="Passed to the --eval-env, or else to a copy of the env."),
]
ENV_HELP = "A Gymnasium id, module:Id-v0 or file.py:function."

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None}


def value_of(text: str) -> Any:
    """A number, a truth value or a list where the text is one, and otherwise the text. Nothing is evaluated."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if text.startswith("[") and text.endswith("]"):
        return [value_of(item) for item in split_list(text[1:-1])]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    # 0,5 is more often a decimal comma or a misplaced grid than a tuple.
    return text if isinstance(value, tuple) and not text.startswith("(") else value


def split_list(text: str) -> list[str]:
    """At the commas that stand outside brackets and quotes."""
    items, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text):
        depth += (token in "[({") - (token in "])}")
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return [item for item in items if item.strip()]


def count(name: str, text: str | None, least: int = 1) -> int | None:
    return None if text is None else whole_number(name, value_of(text), least)


def seeds_of(text: str) -> Any:
    if re.fullmatch(r"\d+(,0\d\d)+", text):
        raise InputError(f"--seeds {text} could be a count or a list. Write {text.replace(',', '')} for a count.")
    return value_of(f"[{text}]" if "," in text and not text.startswith("[") else text)


def pairs(option: str, texts: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        key = key.strip()
        if not (key and equals):
            raise InputError(f"{option} takes KEY=VALUE, not {text!r}.")
        if found.setdefault(key, value) != value:
            raise InputError(f"{option} gives {key} twice. To compare values, use --grid {key}={found[key]},{value}.")
    return found


def values(option: str, texts: Iterable[str] | None) -> dict[str, Any]:
    return {key: value_of(text) for key, text in pairs(option, texts).items()}


def eval_env(name: str | None, arguments: list[str] | None, env: str, env_arguments: list[str] | None) -> Any:
    """An env that is named gets only its own arguments. Arguments alone change the training env's."""
    from rlsandbox.envs import EnvSource

    if name is None and not arguments:
        return None
    inherited = {} if name else values("--env-arg", env_arguments)
    return EnvSource(name or env, **inherited | values("--eval-env-arg", arguments))


def for_agent(given: dict[str, Any], label: str, labels: Sequence[str]) -> dict[str, Any]:
    """`gamma` goes to every agent, and `sarsa.gamma` to that one alone, where it takes precedence."""
    general, own = {}, {}
    for key, value in given.items():
        owner, _, name = key.rpartition(".")
        if not owner:
            general[name] = value
        elif owner == label:
            own[name] = value
        elif owner not in labels:
            raise InputError(f"{key}: no agent {owner!r} in this command. {suggestion(owner, labels)}")
    return general | own
