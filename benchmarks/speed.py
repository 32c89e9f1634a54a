"""Speed, side by side in one run on one core, as medians. Run it with nothing else going on.

A part of a row's name in the variable ONLY picks among the rows of dqn.

Usage: python benchmarks/speed.py [tabular] [simulators] [dqn] [reinforce] [seeds] [waits] [images] [runner] [scale]
"""

import os

os.environ.pop("OPENBLAS_CORETYPE", None)  # where set, these two slow BLAS up to threefold
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ["OMP_NUM_THREADS"] = "1"

import functools
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rlsandbox import Experiment, Linear, train
from rlsandbox.agents import Agent, QLearning, Sarsa, TileSarsa

REPEATS = int(os.environ.get("REPEATS", 3))
SAME: dict[str, Any] = {"learning_rate": 1e-3, "batch_size": 64, "train_freq": 4, "learning_starts": 100}
SAME |= {"buffer_size": 100_000, "target_update_interval": 500, "max_grad_norm": 10}
OURS: dict[str, Any] = {"epsilon": Linear(1, 0.05, 0.1)}  # Stable-Baselines3's default
Work = Callable[[int], object]


class Cautious(QLearning):
    caution: float = 0.1

    def next_value(self, state: int, action: int) -> float:
        values = self.q[state]
        return float((1 - self.caution) * values.max() + self.caution * values.min())


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def compare(name: str, ours: Work, our_steps: int, theirs: Work, their_steps: int) -> None:
    """The first call compiles, or loads what an earlier launch compiled, so it is shown apart."""
    first_call, _ = seconds(ours, 6_000), theirs(1_100)
    pairs = [(our_steps / seconds(ours, our_steps), their_steps / seconds(theirs, their_steps)) for _ in range(REPEATS)]
    our_rate, their_rate = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(our / their for our, their in pairs)  # neighbours in time share the machine's mood
    print(f"| {name} | {our_rate:,.0f} | {their_rate:,.0f} | {ratio:.1f}x | {first_call:.1f} s |", flush=True)


def plain_loop(env_id: str, rule: str, steps: int) -> None:
    """What one would write by hand, with the agents' default settings."""
    env: Any = gymnasium.make(env_id)
    rng, q = np.random.default_rng(0), np.zeros((env.observation_space.n, env.action_space.n))

    def choose(state: int, epsilon: float) -> int:
        return int(rng.integers(q.shape[1]) if rng.random() < epsilon else q[state].argmax())

    state, action = env.reset(seed=0)[0], 0
    for step in range(steps):
        left = 1 - step / steps
        next_state, reward, terminated, truncated, _ = env.step(action)
        if rule == "Sarsa":
            future = q[next_state, (next_action := choose(next_state, left))]
        elif rule == "Cautious":
            future = 0.9 * q[next_state].max() + 0.1 * q[next_state].min()
        else:
            future = q[next_state].max()
        q[state, action] += 0.5 * left * (reward + (0 if terminated else 0.99 * future) - q[state, action])
        state = env.reset()[0] if terminated or truncated else next_state
        action = next_action if rule == "Sarsa" and not (terminated or truncated) else choose(state, left)


def tabular() -> None:
    print("| work | our steps/s | plain loop's | ratio | first call |\n|---|---|---|---|---|")
    for kind in (QLearning, Sarsa, Cautious):
        for env in ("Taxi-v4", "FrozenLake8x8-v1"):
            ours = functools.partial(train, kind(), env, engine="compiled")
            compare(
                f"{kind.__name__}, {env}", ours, 20_000_000, functools.partial(plain_loop, env, kind.__name__), 60_000
            )


def simulators() -> None:
    print("| work | compiled steps/s | the reference engine's | ratio | first call |\n|---|---|---|---|---|")
    for kind, env in ((QLearning, "Blackjack-v1"), (Sarsa, "MountainCar-v0"), (TileSarsa, "MountainCar-v0")):
        ours, theirs = (functools.partial(train, kind(), env, engine=engine) for engine in ("compiled", "reference"))
        compare(f"{kind.__name__}, {env}", ours, 5_000_000, theirs, 30_000)


def without_a_twin() -> Any:
    return gymnasium.Wrapper(gymnasium.make("CartPole-v1"))


def dqn() -> None:
    from benchmarks import variants

    print("| work | our steps/s | Stable-Baselines3's | ratio | first call |\n|---|---|---|---|---|")
    rows: list[tuple[str, Any, dict[str, Any], Any]] = [
        (f"DQN, {name}", variants.DQN, {}, env)
        for name, env in (("CartPole", "CartPole-v1"), ("Acrobot", "Acrobot-v1"))
    ]
    rows += [("DQN, CartPole without its twin", variants.DQN, {}, without_a_twin)]
    rows += [(name, kind, settings, "CartPole-v1") for name, (kind, settings) in variants.VARIANTS.items()]
    for name, kind, settings, env in (row for row in rows if os.environ.get("ONLY", "") in row[0]):
        given = SAME | OURS | {"hidden": [64, 64], "loss": "huber"} | settings
        agent = kind(**{setting: value for setting, value in given.items() if value is not None})
        ours = functools.partial(train, agent, env, engine="compiled")
        theirs = functools.partial(their_dqn, env() if callable(env) else env, {"net_arch": given["hidden"]})
        compare(name, ours, 30_000 if "256" in name else 100_000, theirs, 6_000)


def reinforce() -> None:
    from agents.reinforce import Reinforce

    print("| work | compiled steps/s | the reference engine's | ratio | first call |\n|---|---|---|---|---|")
    ours, theirs = (functools.partial(train, Reinforce(), "CartPole-v1", engine=each) for each in ("auto", "reference"))
    compare("Reinforce, CartPole", ours, 50_000, theirs, 50_000)


def command(*options: str, cache: str = "") -> None:
    """With `cache`, Numba keeps what it compiles in that folder."""
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-m", "rlsandbox", "run", "--env=CartPole-v1", f"--out={folder}/new", *options]
        subprocess.run(
            line, capture_output=True, check=True, env=os.environ | ({"NUMBA_CACHE_DIR": cache} if cache else {})
        )


def seeds() -> None:
    """Ours is the whole command, from the start of Python to the report. Theirs is training alone."""
    theirs = functools.partial(their_dqn, "CartPole-v1", {"net_arch": [64, 64]})
    theirs(1_100)
    variant = f"--agent={Path(__file__).with_name('variants.py')}:LayerNormMunchausen"
    rows = {"DQNPlus": ["--agent=dqn-plus"], "LayerNorm with Munchausen, at batch 64": [variant, "--set=batch_size=64"]}
    for name, options in rows.items():
        ours = functools.partial(command, *options, "--workers=2")
        ours("--steps=6000", "--seeds=2")
        for _ in range(REPEATS):
            our, their = seconds(ours, "--steps=100000", "--seeds=30"), seconds(theirs, 100_000)
            print(f"30 seeds of {name}: {our:.1f} s. One of theirs: {their:.1f} s. {our / their:.2f}", flush=True)


def waits() -> None:
    """How long a user waits for the compilers."""
    with tempfile.TemporaryDirectory() as cache:
        first, second = (
            seconds(functools.partial(command, "--agent=dqn", "--steps=20000", "--seeds=1", cache=cache))
            for _ in range(2)
        )
    print(f"A DQN command of 20,000 steps takes {first:.1f} s with cold caches, and {second:.1f} s with warm ones")
    from benchmarks.variants import LayerNormMunchausen

    class Edited(LayerNormMunchausen):
        def td_loss(self, values: Any, targets: Any) -> Any:
            return (values - targets).abs().add(1).log()

    for kind in (LayerNormMunchausen, Edited):
        took = seconds(functools.partial(train, kind(learning_starts=4_900), "CartPole-v1", 5_000, engine="compiled"))
        print(f"{kind.__name__} takes {took:.1f} s to its first compiled updates in this process")


def images() -> None:
    from minatar.gym import BaseEnv
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    from rlsandbox.agents import DQN
    from rlsandbox.networks.shared_trunk import ConvTrunk

    class OurTrunk(BaseFeaturesExtractor):
        def __init__(self, space: Any) -> None:
            super().__init__(space, features_dim=128)
            self.trunk = ConvTrunk(space.shape, [128], brightest=1.0)

        def forward(self, images: Any) -> Any:
            return self.trunk(images)

    breakout = functools.partial(BaseEnv, "breakout", use_minimal_action_set=True)
    ours = functools.partial(train, DQN(**SAME, **OURS, hidden=[128], loss="huber"), breakout, engine="compiled")
    network = {"features_extractor_class": OurTrunk, "net_arch": []}
    compare("Convolutional DQN, MinAtar Breakout", ours, 15_000, lambda n: their_dqn(breakout(), network, n), 3_000)


def their_dqn(env: Any, network: dict[str, Any], steps: int) -> None:
    from stable_baselines3 import DQN

    DQN("MlpPolicy", env, policy_kwargs=network, device="cpu", seed=0, **SAME).learn(steps)


def experiment(agent: Agent, env: str, steps: int, seeds: int = 1, workers: int = 1, evaluations: int = 0) -> None:
    """Without evaluations there is one at the end, of one episode."""
    with tempfile.TemporaryDirectory() as folder:
        episodes = None if evaluations else 1
        study = Experiment(env, agent, steps=steps, seeds=seeds, evaluations=evaluations, eval_episodes=episodes)
        study.run(folder, workers=workers, progress=False, report=False)


def runner() -> None:
    from rlsandbox.agents import DQN

    for agent, env, steps in ((QLearning(), "Taxi-v4", 40_000_000), (DQN(), "CartPole-v1", 100_000)):
        experiment(agent, env, 2000)
        timings = [
            (
                seconds(train, agent, env, steps),
                seconds(experiment, agent, env, steps),
                seconds(experiment, agent, env, steps, 1, 1, 20),
            )
            for _ in range(3)
        ]
        bare, logged, evaluated = map(statistics.median, zip(*timings, strict=True))
        print(f"{agent.name}: Experiment keeps {bare / logged:.0%} of train's speed ({bare:.1f} s)", end="; ")
        print(f"the default evaluations add {evaluated - logged:.1f} s")
        print(f"  10x the steps take {logged / seconds(experiment, agent, env, steps // 10):.1f}x the time")
    few, many = (seconds(experiment, QLearning(), "Taxi-v4", 2_000_000, seeds) for seeds in (4, 40))
    print(f"10x the seeds take {many / few:.1f}x the time")
    one, two = (seconds(experiment, DQN(), "CartPole-v1", 100_000, 20, workers) for workers in (1, 2))
    print(f"Two workers give {one / two:.2f}x one, on {one:.0f} s of DQN runs")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Peak memory of this process, which did every run but those of the two workers: {peak:.0f} MB")


def scale() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rlsandbox", "run", "--env=Taxi-v4", "--agent=q-learning", "--steps=5000"]
        waits = []
        for attempt in range(3):
            started = time.perf_counter()
            with subprocess.Popen(
                [*command, f"--out={folder}/{attempt}"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as launch:
                assert launch.stdout is not None
                launch.stdout.readline()
                waits.append(time.perf_counter() - started)
                launch.stdout.read()
        print(f"A 5,000-step command prints its table after {statistics.median(waits):.1f} s")

        started = time.perf_counter()
        study = Experiment("Taxi-v4", ["q-learning", "sarsa"], steps=5_000, seeds=500)
        results = study.run(Path(folder, "many"), workers=1, progress=False, report=False)
        print(f"1,000 runs of 5,000 steps take {time.perf_counter() - started:.0f} ms each, evaluations included")
        took, size = seconds(results.report), (results.folder / "report.html").stat().st_size
        events = sum(path.stat().st_size for path in results.folder.rglob("events.*"))
        print(f"  Their report takes {took:.0f} s and {size / 1e3:.0f} kB, and their events {events / 1e6:.1f} MB")


if __name__ == "__main__":
    for part in (tabular, simulators, dqn, reinforce, seeds, waits, images, runner, scale):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
            print()
