"""An env drawn as text."""

from rlsandbox.envs import GridWorld

LAYOUT = """
    .......#G
    ..#....#.
    S.#....#.
    ..#......
    .....#...
    .........
"""


class DynaMaze(GridWorld):
    """Sutton and Barto (2018), example 8.1. Only the goal pays, and the shortest way there takes 14 steps."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(LAYOUT, render_mode=render_mode)
