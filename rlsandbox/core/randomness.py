"""Independent random streams from one seed, also for code that draws from the global generators."""

import contextlib
import enum
import functools
import random
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numpy.random import RandomState
from threadpoolctl import ThreadpoolController

from rlsandbox.core.bystanders import diverted

one_thread_at_a_time = threading.RLock()
_spares: list[RandomState] = []  # to make one takes longer than a small evaluation


class Stream(enum.IntEnum):
    AGENT = 0
    TRAINING_ENV = 1
    EVALUATION = 2
    GLOBALS = 3
    TASKS = 4
    DIAGNOSTICS = 5
    HELD_BY_ENV = 6


def derive_seed(seed: int, stream: Stream, index: int = 0) -> int:
    """An env's stream is `default_rng(seed)`, so agent and envs must not be handed the same number."""
    return int(np.random.SeedSequence(seed, spawn_key=(stream, index)).generate_state(1, np.uint64)[0] >> 1)


def derive_env_seed(seed: int, stream: Stream, index: int = 0) -> int:
    """With 31 bits, which NumPy's legacy generator and C bindings take too."""
    return derive_seed(seed, stream, index) % 2**31


class GlobalRandomness:
    """Seeds `random`, `numpy.random` and torch, on any device, for a block, and then gives the caller's streams back.

    Dropout, TorchJD, Stable-Baselines3 and many users' envs draw from these generators. A process has only one of
    each, so such blocks on different threads take turns.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**32

    def __enter__(self) -> "GlobalRandomness":
        with contextlib.ExitStack() as stack:
            stack.enter_context(one_thread_at_a_time)
            stack.enter_context(self._callers_streams_aside())
            self._leave = stack.pop_all()
        random.seed(self._seed)
        np.random.seed(self._seed)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(self._seed)
            _seed_gpus(torch)
        return self

    def __exit__(self, *_: object) -> None:
        self._leave.close()

    @contextlib.contextmanager
    def _callers_streams_aside(self) -> Iterator[None]:
        callers, python, numpy = self.state_dict(), random.Random(0), _spares.pop() if _spares else RandomState(0)
        python.setstate(random.getstate())
        numpy.set_state(callers["numpy"])
        with diverted(python, numpy):
            try:
                yield
            finally:
                self.load_state_dict(callers | {"numpy": numpy.get_state()})
                random.setstate(python.getstate())
                _spares.append(numpy)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"python": random.getstate(), "numpy": np.random.get_state()}
        if torch := sys.modules.get("torch"):
            state["torch"] = torch.get_rng_state().numpy()
            if _cuda_has_left_seed(torch):
                state["cuda"] = [each.numpy() for each in torch.cuda.get_rng_state_all()]
            if torch.backends.mps.is_built():
                state["mps"] = torch.mps.get_rng_state().numpy()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        version, words, spare_normal = state["python"]
        random.setstate((version, tuple(words), spare_normal))
        np.random.set_state(state["numpy"])
        if "torch" in state and (torch := sys.modules.get("torch")):
            torch.set_rng_state(torch.from_numpy(state["torch"]))
            _seed_gpus(torch)
            if "cuda" in state and torch.cuda.is_available():
                torch.cuda.init()  # or torch would queue these states, and then put the queued seed over them
                torch.cuda.set_rng_state_all(map(torch.from_numpy, state["cuda"][: torch.cuda.device_count()]))
            if "mps" in state and torch.backends.mps.is_built():
                torch.mps.set_rng_state(torch.from_numpy(state["mps"]))


def _seed_gpus(torch: ModuleType) -> None:
    """Gives them the seed of the CPU's generator. That starts no GPU: torch keeps the seed until CUDA is first used."""
    if torch.backends.cuda.is_built():
        torch.cuda.manual_seed_all(torch.initial_seed())
    if torch.backends.mps.is_built():
        torch.mps.manual_seed(torch.initial_seed())


def _cuda_has_left_seed(torch: ModuleType) -> bool:
    """Until it has, `_seed_gpus` restores it. So a CPU run stores no state that would need a GPU to load."""
    generators = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return any(each.get_offset() or each.initial_seed() != torch.initial_seed() for each in generators)


@contextlib.contextmanager
def repeatable(seed: int) -> Iterator[GlobalRandomness]:
    """Seeded global generators and one thread, so that results do not depend on the caller or the cores."""
    with one_thread_at_a_time, contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            import scipy.linalg  # noqa: F401 (a compiled hook's @ uses SciPy's BLAS, which must be loaded to be limited)

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(_thread_pools("torch" in sys.modules, "sklearn" in sys.modules).limit(limits=1))
        yield stack.enter_context(GlobalRandomness(derive_seed(seed, Stream.GLOBALS)))


@functools.cache
def _thread_pools(*libraries_loaded: bool) -> ThreadpoolController:
    return ThreadpoolController()
