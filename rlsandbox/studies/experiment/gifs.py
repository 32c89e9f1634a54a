"""A GIF of a trained agent, made without a screen."""

import contextlib
import io
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from PIL import Image

from rlsandbox.agents.base import Agent
from rlsandbox.agents.storage import load_agent
from rlsandbox.core.errors import InputError, missing_extra, notices, whole_number
from rlsandbox.core.limits import LIMITS
from rlsandbox.core.plain import holds_object
from rlsandbox.core.privacy import with_texts
from rlsandbox.envs.sources import EnvLike, EnvSource, opened
from rlsandbox.envs.trust import Env
from rlsandbox.records.events import EventFile
from rlsandbox.records.files import write_whole
from rlsandbox.records.manifest import MANIFEST, Group, Manifest
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.training.copies import require_fit
from rlsandbox.training.evaluation import MISSES_DRIFT, Evaluator, unlike_training

_MOST_FRAMES = 300
_SHORTEST_SIDE, _LONGEST_SIDE = 200, 480


def play(
    agent: Agent, env: EnvLike, out: str | Path, *, episodes: int = 1, seed: int = 0, task: int | None = None
) -> Path:
    """Write greedy episodes as a GIF."""
    seed, task = whole_number("seed", seed, least=0), agent.checked_task(task)
    episodes = whole_number("episodes", episodes, most=LIMITS["eval_episodes"])
    if isinstance(env, str) and ".py:" not in env:
        env = EnvSource(env, render_mode="rgb_array")
    frames: list[Image.Image] = []
    stride, moments = 1, itertools.count()

    def draw() -> None:
        nonlocal frames, stride
        if next(moments) % stride == 0:
            frames.append(_frame(shown.render()))
        if len(frames) > _MOST_FRAMES:  # a long replay drops every other frame, and keeps its pace
            frames, stride = frames[::2], 2 * stride

    with opened(env) as (source, shown), _rendering(shown, source.name) as fps:
        require_fit(agent, source, task)
        evaluator = Evaluator(source, seed)
        evaluator.watch = draw
        notes = [note for note in evaluator.by_playing(agent, task, episodes, shown).notes if note == MISSES_DRIFT]
        for note in notes if shown is env else notes + unlike_training(source, shown):
            notices.warning("%s: %s", source.name, note)
    buffer = io.BytesIO()
    durations = [max(20, 1000 * stride // fps)] * (len(frames) - 1) + [1000]
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    write_whole(Path(out), buffer.getvalue())
    return Path(out)


@contextlib.contextmanager
def _rendering(env: Env, name: str) -> Iterator[int]:
    """Has the env draw images as fast as it can, for a block. Gives its own frame rate."""
    core = env.unwrapped
    if core.render_mode not in (None, "rgb_array") or "rgb_array" not in env.metadata.get("render_modes", ()):
        raise InputError(f'{name} gives no images. It needs render_mode="rgb_array".')
    fps = int(env.metadata.get("render_fps") or 10)
    try:
        # Some envs sleep to keep their frame rate.
        unhurried = core.metadata | {"render_fps": 10**6}
        with _without_a_screen(), mock.patch.multiple(core, render_mode="rgb_array", metadata=unhurried):
            yield fps
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra("render", f"Rendering {name}") from error


@contextlib.contextmanager
def _without_a_screen() -> Iterator[None]:
    """Afterwards, an env that renders for a human gets its window again."""
    drivers = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    if "mujoco" in sys.modules and sys.platform == "linux" and "DISPLAY" not in os.environ:
        drivers["MUJOCO_GL"] = "egl"
    ours = {name: driver for name, driver in drivers.items() if name not in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)
        # SDL keeps the driver that it has started.
        pygame = sys.modules.get("pygame")
        if (
            "SDL_VIDEODRIVER" in ours
            and pygame
            and pygame.display.get_init()
            and pygame.display.get_driver() == "dummy"
        ):
            pygame.display.quit()


def play_run(
    path: Path,
    agent: type[Agent] | None,
    env: str | None,
    arguments: dict[str, Any],
    *,
    episodes: int,
    seed: int,
    out: Path | None,
) -> Path:
    """Play a stored run, and show the GIF in TensorBoard too. A results folder stands for its first run."""
    group, folder = _find_run(path)
    stored = group.identity.get("env")
    if stored is None:
        raise InputError(f"{path} is not a run of one agent on one env. Play its agent from Python, with play().")
    if env is None:
        # A file must never choose what is imported, which an id with a module in it would do.
        if stored["id"] is None or ":" in stored["id"]:
            raise InputError(
                f"the run's env ({stored['id'] or group.problem}) is your own. "
                "Name it: --env module:Id-v0 or file.py:function"
            )
        env = stored["id"]
    is_same = env == stored["id"] or (stored["id"] is None and ".py:" in env)
    for name, value in stored["arguments"].items() if is_same else ():
        if holds_object(value) and name not in arguments:
            raise InputError(
                f"the env's argument {name} is a secret or an object, and is not stored. "
                f"Give --env-arg {name}=VALUE, or play it from Python."
            )
    inherited = with_texts(stored["arguments"], _at_home) if is_same else {}
    source = EnvSource(env, **inherited | arguments | ({} if ".py:" in env else {"render_mode": "rgb_array"}))
    gif = play(load_agent(folder.model(), agent), source, out or folder.replay, episodes=episodes, seed=seed)
    with Image.open(gif) as image, EventFile(folder.path, "replay") as events:
        events.image("policy/replay", gif.read_bytes(), *image.size)
    return gif


def _at_home(text: str) -> str:
    return str(Path.home()) + text[1:] if text[:2] in ("~", "~/", "~\\") else text


def _find_run(path: Path) -> tuple[Group, RunFolder]:
    inside = path.resolve().parent if path.is_file() else path.resolve()
    root = next((folder for folder in (inside, *inside.parents[:3]) if (folder / MANIFEST).is_file()), None)
    groups = Manifest.read(root).groups if root and path.exists() else []
    for group in sorted(groups, key=lambda group: group.search):
        for seed in group.seeds:
            folder = RunFolder.of(root or inside, group, seed)
            if folder.path.is_relative_to(inside) and folder.model().exists():
                return group, folder
    raise InputError(f"{path} holds no finished run. Give a folder such as runs/NAME/ENV/AGENT/seed-0.")


def _frame(pixels: Any) -> Image.Image:
    pixels = np.asarray(pixels)
    is_fractions = pixels.dtype.kind == "f" and pixels.max() <= 1  # as MinAtar's are, with a pixel for each cell
    image = Image.fromarray((255 * pixels if is_fractions else pixels).astype(np.uint8))
    if (zoom := _SHORTEST_SIDE // max(image.size)) > 1:
        image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image
