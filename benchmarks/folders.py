"""What it costs to check an unchanged folder, and to print and report a large grid."""

import tempfile
import time
from collections.abc import Callable
from typing import TypeVar
from unittest import mock

import numpy as np

from rlsandbox import Experiment, grid
from rlsandbox.runner.launch import Launch

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def measure(agents: int, seeds: int, folder: str) -> None:
    variants = grid("q-learning", learning_rate=np.linspace(0.01, 0.9, agents).round(4).tolist())
    study = Experiment("FrozenLake-v1", variants, steps=20_000, seeds=seeds)
    _, first = timed(lambda: study.run(folder, progress=False, report=False))
    repeat, repeats = Launch._repeat, []

    def timed_repeat(*arguments: object) -> object:
        attempts, seconds = timed(lambda: repeat(*arguments))  # type: ignore[arg-type]
        repeats.append(seconds)
        return attempts

    with (  # the timer must not count as an edit
        mock.patch("rlsandbox.runner.fingerprinting.find_patches", list),
        mock.patch.object(Launch, "_repeat", timed_repeat),
    ):
        results, again = timed(lambda: study.run(folder, progress=False, report=False))
    assert not results.series[0].group.changes
    _, printing = timed(lambda: str(results))
    _, reporting = timed(lambda: results.report(for_papers=False))
    shares = (f"{seconds:.1f} s ({seconds / first:.0%})" for seconds in (sum(repeats), again))
    print(f"| {agents} x {seeds} | {first:.0f} s | {' | '.join(shares)} | {printing:.1f} s | {reporting:.1f} s |")


if __name__ == "__main__":
    print("| agents x seeds | first launch | the check | the whole second launch | print | report |")
    for size in ((67, 5), (200, 5), (200, 1)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(*size, scratch)
