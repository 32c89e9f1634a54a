"""Greedy episodes in Numba. It mirrors `Game.play`, which plays them itself wherever anything is in doubt."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rlsandbox.compiled.audits import AUDIT_STEPS, NotCompilableError, first_difference, together
from rlsandbox.compiled.compiled_env import LANE, CompiledEnv, begin_episode, take_step
from rlsandbox.compiled.methods.kernels import kernel_for, types_of
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.methods.view import view_at
from rlsandbox.compiled.steps import own_copy, room_for
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.envs.twins import Twin
from rlsandbox.training.playing import Game, Played

_STEPS_PER_CALL = 1_000_000  # Ctrl-C is only noticed between calls


def play_compiled(game: Game, actor: Any, first: Any, episodes: int) -> list[Played] | None:
    """`actor` is the player, or stands in for it. With None, the player and the env are as they were."""
    env = game.env
    assert isinstance(env, StoredEnv)
    if env.has_masks or not is_stock(game.player, "Agent.predict", "Agent.env_action"):
        return None
    if not (isinstance(env.simulator, Twin) or is_stock(env.simulator, "Simulator.info")):  # it may tell of a success
        return None
    try:
        games = _CompiledGames(game, env, actor, first)
    except NotCompilableError:
        return None
    come_back = games.bookmark()
    with contextlib.suppress(Exception):  # Python meets the same fault, with a traceback, or gets past it
        if games.opens_as_python_does():
            return games.play(episodes, game.horizon)
    come_back()
    return None


class _CompiledGames:
    def __init__(self, game: Game, env: StoredEnv, actor: Any, first: Any) -> None:
        self._game, self._actor, self._first = game, actor, first
        encoder = game.player.encoders[game.task]
        self._first_state = encoder(first)
        self._states = np.array([self._first_state], None if actor is game.player else np.float32)
        self._env = CompiledEnv(env, encoder, room_for(self._first_state, self._states, 0))
        self._lanes = np.zeros(1, LANE)
        self._layout = Layout.of(actor, "greedy", *["begin_episode"] if game.begins_episodes else [])
        example = np.zeros(0, np.int64), self._lanes, self._states, 0, True, np.zeros((0, 2))
        make = _make_kernel if game.begins_episodes else _make_look_up_kernel
        self._kernel = kernel_for(make, [self._layout], types_of(*example))

    def play(self, episodes: int, horizon: int) -> list[Played]:
        """From the start of the first episode."""
        self._states[0], results = self._first_state, np.zeros((episodes, 2))
        per_call = max(1, _STEPS_PER_CALL // horizon)
        with self._env.lane(self._lanes, 0, 0), self._layout.packed(self._actor) as slots:
            for done in range(0, episodes, per_call):
                self._kernel(slots, self._lanes, self._states, horizon, done == 0, results[done : done + per_call])
        return [Played(score, bool(was_capped), {}) for score, was_capped in results.tolist()]

    def opens_as_python_does(self) -> bool:
        opening = dataclasses.replace(self._game, horizon=min(AUDIT_STEPS, self._game.horizon))
        come_back = self.bookmark()
        compiled = self._outcome(self.play(1, opening.horizon)[0])
        come_back()
        reference = self._outcome(opening.play(copy.deepcopy(self._first)))
        come_back()
        return not first_difference(compiled, reference)

    def _outcome(self, played: Played) -> dict[str, Any]:
        return self._env.values() | self._layout.values(self._actor) | {"ending": played.was_capped}

    def bookmark(self) -> Callable[[], None]:
        return together(self._layout.bookmark(self._actor), self._env.bookmark())


def _make_kernel(key: str, *, begins_episodes: bool = True) -> Callable[..., None]:
    def play(
        slots: np.ndarray, lanes: np.ndarray, states: np.ndarray, horizon: int, has_begun: bool, results: np.ndarray
    ) -> None:
        player: Any = view_at(slots.ctypes.data, key)
        env = lanes[0]
        for episode in range(len(results)):
            if episode or not has_begun:
                begin_episode(env)
            if begins_episodes:
                player.begin_episode()
            has_ended = False
            while env.length < horizon and not has_ended:
                _, terminated, truncated = take_step(env, player.greedy(own_copy(states[0])))
                has_ended = terminated or truncated
            results[episode, 0], results[episode, 1] = env.score, not has_ended

    return play


_make_look_up_kernel = functools.partial(_make_kernel, begins_episodes=False)
