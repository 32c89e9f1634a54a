"""A GIF of a trained agent, made without a screen."""

import io
import os
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from rlsandbox.agents.base import Agent
from rlsandbox.agents.storage import load_agent
from rlsandbox.core.errors import InputError, missing_extra, whole_number
from rlsandbox.core.plain import holds_object
from rlsandbox.envs.sources import EnvLike, EnvSource
from rlsandbox.records.events import EventFile
from rlsandbox.records.files import write_whole
from rlsandbox.records.manifest import MANIFEST, Group, Manifest
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.training.copies import require_fit
from rlsandbox.training.evaluation import EPISODE_CAP, Evaluator

_MOST_FRAMES = 300
_LONGEST_SIDE = 480


def play(agent: Agent, env: EnvLike, out: str | Path, *, episodes: int = 1, seed: int = 0, task: int = 0) -> Path:
    """Write greedy episodes as a GIF. An env that is no id must already have render_mode="rgb_array"."""
    source = (
        env
        if isinstance(env, EnvSource)
        else EnvSource(env, **{"render_mode": "rgb_array"} if isinstance(env, str) else {})
    )
    require_fit(agent, source, task)
    shown = source.original
    if shown.render_mode != "rgb_array" or "rgb_array" not in shown.metadata.get("render_modes", ()):
        raise InputError(f'{source.name} gives no images. It needs render_mode="rgb_array".')
    for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(variable, "dummy")
    fps = shown.metadata.get("render_fps", 10)
    shown.unwrapped.metadata = shown.metadata | {"render_fps": 0}  # some envs sleep to keep their frame rate
    frames: list[Image.Image] = []
    stride = 1
    steps = Evaluator(source, whole_number("seed", seed, least=0), EPISODE_CAP).play(
        agent, task, whole_number("episodes", episodes), shown
    )
    try:
        for index, _ in enumerate(steps):
            if index % stride == 0:
                frames.append(_frame(shown.render()))
            if len(frames) > _MOST_FRAMES:  # a long replay drops every other frame, and keeps its pace
                frames, stride = frames[::2], 2 * stride
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra("render", f"Rendering {source.name}") from error
    buffer = io.BytesIO()
    durations = [max(20, 1000 * stride // fps)] * (len(frames) - 1) + [1000]
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    write_whole(Path(out), buffer.getvalue())
    return Path(out)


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
        if stored["id"] is None or ":" in stored["id"] or holds_object(stored["arguments"]):
            raise InputError(
                f"the run's env ({stored['id'] or group.problem}) is your own. Name it: --env module:Id-v0"
            )
        env = stored["id"]
    inherited = stored["arguments"] if env == stored["id"] else {}
    source = EnvSource(env, **inherited | arguments | {"render_mode": "rgb_array"})
    gif = play(load_agent(folder.model(), agent), source, out or folder.replay, episodes=episodes, seed=seed)
    with Image.open(gif) as image, EventFile(folder.path, "replay") as events:
        events.image("policy/replay", gif.read_bytes(), *image.size)
    return gif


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
    image = Image.fromarray(np.asarray(pixels, dtype=np.uint8))
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image
