"""Greedy episodes in Numba. It mirrors `Game.play`, which plays them itself wherever anything is in doubt."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from rlsandbox.compiled.agent import CompiledAgent
from rlsandbox.compiled.audits import AUDIT_STEPS, NotCompilableError, Outcome, Together, audit
from rlsandbox.compiled.lanes import LANE, CompiledLane, reset, take_step
from rlsandbox.compiled.methods.kernels import kernel_for, types_of
from rlsandbox.compiled.methods.view import view_at
from rlsandbox.compiled.steps import own_state, room_for, room_for_states
from rlsandbox.core.inventory import Inventory
from rlsandbox.core.snapshot import Snapshot
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.envs.twins import Twin
from rlsandbox.training.playing import Game, Played

if TYPE_CHECKING:
    from rlsandbox.compiled.tensors.calls import CompiledMethods

_STEPS_PER_CALL = 1_000_000  # Ctrl-C is only noticed between calls


def play_compiled(game: Game, methods: "CompiledMethods | None", first: Any, episodes: int) -> list[Played] | None:
    """With None, the player and the env are as they were."""
    env = game.env
    assert isinstance(env, StoredEnv)
    if env.has_masks or not is_stock(game.player, "Agent.predict", "Agent.env_action"):
        return None
    if not (isinstance(env.simulator, Twin) or is_stock(env.simulator, "Simulator.info")):  # it may tell of a success
        return None
    try:
        games = _CompiledGames(game, env, methods, first)
    except NotCompilableError:
        return None
    before = games.snapshot()

    def play() -> list[Played] | None:
        return games.play(episodes, game.horizon) if games.opens_as_python_does() else None

    # Python meets the same fault, with a traceback, or gets past it. The snapshot holds no tensor, so none may change.
    with contextlib.suppress(Exception):
        if played := methods.try_without_effects(play) if methods else play():
            return played
    before.restore()
    return None


class _CompiledGames:
    def __init__(self, game: Game, env: StoredEnv, methods: "CompiledMethods | None", first: Any) -> None:
        self._game, self._first, self._draws = game, first, methods is not None
        self._agent = CompiledAgent(game.player, methods, "greedy", *["begin_episode"] * game.begins_episodes)
        encoder = game.player.encoders[game.task]
        self._first_state = encoder(first)
        self._states, self._lanes = room_for_states([self._first_state]), np.zeros(1, LANE)
        room = room_for(self._first_state, self._states, 0)
        self._lane = CompiledLane(env, game.task, encoder, room, self._agent.masks[game.task])
        make = _make_kernel if game.begins_episodes else _make_look_up_kernel
        example = 0, self._lanes, self._states, 0, True, np.zeros((0, 2))
        self._kernel = kernel_for(make, [self._agent.layout], types_of(*example))

    def play(self, episodes: int, horizon: int) -> list[Played]:
        """From the start of the first episode."""
        self._states[0], results = self._first_state, np.zeros((episodes, 2))
        per_call, slots = max(1, _STEPS_PER_CALL // horizon), self._agent.slots.address
        with self._lane.loaded(self._lanes, 0, 0), self._agent.loaded():
            for done in range(0, episodes, per_call):
                self._kernel(slots, self._lanes, self._states, horizon, done == 0, results[done : done + per_call])
        return [Played(score, bool(was_capped), {}) for score, was_capped in results.tolist()]

    def opens_as_python_does(self) -> bool:
        opening = dataclasses.replace(self._game, horizon=min(AUDIT_STEPS, self._game.horizon))

        def compiled() -> Outcome:
            return {"ending": self.play(1, opening.horizon)[0].was_capped}

        return not audit(
            self.snapshot, compiled, lambda: {"ending": opening.play(copy.deepcopy(self._first)).was_capped}
        )

    def snapshot(self) -> Together:
        player = Inventory({"self": self._game.player}, self._agent.layout.reads())
        return Together(self._lane.snapshot(), Snapshot(player, draws=self._draws))


def _make_kernel(key: str, *, begins_episodes: bool = True) -> Callable[..., None]:
    def play(
        slots: int, lanes: np.ndarray, states: np.ndarray, horizon: int, has_begun: bool, results: np.ndarray
    ) -> None:
        player: Any = view_at(slots, key)
        env = lanes[0]
        for episode in range(len(results)):
            if episode or not has_begun:
                reset(env)
                env.score, env.length = 0.0, 0
            if begins_episodes:
                player.begin_episode()
            has_ended = False
            while env.length < horizon and not has_ended:
                _, terminated, truncated = take_step(env, player.greedy(own_state(states, 0, env)))
                has_ended = terminated or truncated
            results[episode, 0], results[episode, 1] = env.score, not has_ended

    return play


_make_look_up_kernel = functools.partial(_make_kernel, begins_episodes=False)
