"""A gridworld drawn as text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.envs.finite import FiniteMDP, Outcome

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""Rows and columns moved by the actions up, right, down and left."""

_CELL_PIXELS = 32
_FLOOR, _WALL, _START = (245, 245, 245), (70, 70, 70), (205, 225, 245)
_REWARD, _PUNISHMENT, _AGENT = (0, 158, 115), (213, 94, 0), (0, 114, 178)


class GridWorld(FiniteMDP):
    """A grid with one character per cell: `.` floor, `#` wall, `S` start, `G` goal and `X` pit.

    Entering a cell pays `rewards[character]`, or `step_reward` where it has none; `rewards` may bring in
    new characters. Those in `terminal` end the episode. Without an `S`, any `.` may be the start.
    With probability `slip` a move goes to one side. `wind[column]` pushes a move from that column upward.
    The observation is `row * columns + column`.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        layout: str | Sequence[str],
        *,
        rewards: Mapping[str, float] | None = None,
        terminal: str = "GX",
        step_reward: float = 0.0,
        slip: float = 0.0,
        wind: Sequence[int] | None = None,
        time_limit: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.rows = layout.split() if isinstance(layout, str) else list(layout)
        self.rewards = {"G": 1.0, "X": -1.0, **(rewards or {})}
        self.terminal, self.step_reward, self.slip = terminal, step_reward, slip
        self.columns = len(self.rows[0]) if self.rows else 0
        self.wind = [0] * self.columns if wind is None else list(wind)
        self.render_mode = render_mode
        self._check()
        cells = "".join(self.rows)
        starts = np.array([cell == ("S" if "S" in cells else ".") for cell in cells])
        transitions = [[self._outcomes(state, action) for action in range(4)] for state in range(len(cells))]
        super().__init__(transitions, (starts / starts.sum()).tolist(), time_limit=time_limit)

    def _check(self) -> None:
        known = {*".#S", *self.rewards, *self.terminal}
        for number, row in enumerate(self.rows, 1):
            if len(row) != self.columns:
                raise InputError(f"layout row {number} has {len(row)} cells, and the first has {self.columns}.")
            if unknown := set(row) - known:
                raise InputError(f"layout row {number} has the unknown cell {min(unknown)!r}. Add it to rewards.")
        if not {"S", "."} & set("".join(self.rows)):
            raise InputError("the layout has nowhere to start. Add an 'S' or a '.'.")
        if len(self.wind) != self.columns:
            raise InputError(f"wind has {len(self.wind)} entries, and the layout has {self.columns} columns.")
        if not 0 <= self.slip <= 1:
            raise InputError(f"slip must lie between 0 and 1, not {self.slip}.")
        if self.render_mode not in (None, *self.metadata["render_modes"]):
            hint = suggestion(str(self.render_mode), self.metadata["render_modes"])
            raise InputError(f"no render_mode {self.render_mode!r}. {hint}")

    def _outcomes(self, state: int, action: int) -> list[Outcome]:
        row, column = divmod(state, self.columns)
        if self.rows[row][column] in self.terminal + "#":
            return [Outcome(1.0, state, 0.0, terminated=True)]
        chances = {action: 1 - self.slip, (action - 1) % 4: self.slip / 2, (action + 1) % 4: self.slip / 2}
        return [self._move(row, column, MOVES[way], chance) for way, chance in chances.items() if chance > 0]

    def _move(self, row: int, column: int, move: tuple[int, int], chance: float) -> Outcome:
        gust = self.wind[column]
        pushes = [(-int(math.copysign(1, gust)), 0)] * abs(gust)
        for down, right in (move, *pushes):
            inside = 0 <= row + down < len(self.rows) and 0 <= column + right < self.columns
            if inside and self.rows[row + down][column + right] != "#":
                row, column = row + down, column + right
        cell = self.rows[row][column]
        reward = self.rewards.get(cell, self.step_reward)
        return Outcome(chance, row * self.columns + column, reward, cell in self.terminal)

    def render(self) -> Any:
        row, column = divmod(self.s, self.columns)
        if self.render_mode == "ansi":
            marked = self.rows[row][:column] + "@" + self.rows[row][column + 1 :]
            return "\n".join([*self.rows[:row], marked, *self.rows[row + 1 :]])
        if self.render_mode != "rgb_array":
            return None
        colours = np.array([[self._colour(cell) for cell in line] for line in self.rows], dtype=np.uint8)
        image = colours.repeat(_CELL_PIXELS, axis=0).repeat(_CELL_PIXELS, axis=1)
        image[::_CELL_PIXELS] = image[:, ::_CELL_PIXELS] = 200
        y, x = np.indices(image.shape[:2]) / _CELL_PIXELS
        image[np.hypot(y - row - 0.5, x - column - 0.5) < 0.32] = _AGENT
        return image

    def _colour(self, cell: str) -> tuple[int, int, int]:
        if cell in self.rewards:
            return _PUNISHMENT if self.rewards[cell] < min(0, self.step_reward) else _REWARD
        return {"#": _WALL, "S": _START}.get(cell, _FLOOR)
