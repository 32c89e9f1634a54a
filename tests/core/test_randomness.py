"""The GPUs' generators. Torch's own queue of seeds runs here, over stand-ins for the generators and the driver."""

import pytest
import torch
from torch._utils import _LazySeedTracker

from rlsandbox.core.randomness import GlobalRandomness


class Generator:
    """Like a GPU's, its state is a seed and the number of draws since."""

    def __init__(self):
        self.manual_seed(-1)

    def manual_seed(self, seed):
        self.seed, self.offset = seed, 0

    def initial_seed(self):
        return self.seed

    def get_offset(self):
        return self.offset

    def get_state(self):
        return torch.tensor([self.seed, self.offset])

    def set_state(self, state):
        self.seed, self.offset = state.tolist()


@pytest.fixture
def new_process(monkeypatch):
    """Call it for two CUDA devices that have not been started, and an MPS device."""

    def start():
        cuda = {"_initialized": False, "_queued_calls": [], "_lazy_seed_tracker": _LazySeedTracker(), "_cudart": 1}
        cuda |= {"default_generators": (Generator(), Generator()), "is_available": lambda: True}
        for name, value in cuda.items():
            monkeypatch.setattr(torch.cuda, name, value)
        for module in (torch.cuda, torch.cuda.random):
            monkeypatch.setattr(module, "device_count", lambda: 2)
        for name in ("_has_cuda", "_has_mps", "_cuda_getDeviceCount", "_cuda_init"):
            monkeypatch.setattr(torch._C, name, lambda: None, raising=False)
        monkeypatch.setattr(torch.mps, "_default_mps_generator", Generator())
        torch.manual_seed(7)

    with torch.random.fork_rng(devices=[]):
        start()
        yield start


def draw(device):
    """The seed, and how many draws came before this one."""
    if device == "cuda":
        torch.cuda.init()
    generator = torch.cuda.default_generators[1] if device == "cuda" else torch.mps._default_mps_generator
    generator.offset += 1
    return generator.seed, generator.offset - 1


on_each_gpu = pytest.mark.parametrize("device", ["cuda", "mps"])


@on_each_gpu
def test_a_first_run_is_seeded_like_a_later_one_and_the_callers_stream_goes_on(device, new_process):
    for callers_draws in range(3):
        with GlobalRandomness(3):
            assert [draw(device), draw(device)] == [(3, 0), (3, 1)]
        assert draw(device) == (7, callers_draws)


@on_each_gpu
@pytest.mark.parametrize("is_used_inside", [False, True])
def test_an_inner_block_leaves_the_runs_seed(device, is_used_inside, new_process):
    with GlobalRandomness(3):
        with GlobalRandomness(4):
            assert not is_used_inside or draw(device) == (4, 0)
        assert draw(device) == (3, 0)


@on_each_gpu
def test_a_checkpoint_goes_on_in_a_new_process(device, new_process):
    with GlobalRandomness(3) as randomness:
        draw(device)
        checkpoint = randomness.state_dict()
    new_process()
    with GlobalRandomness(3) as randomness:
        randomness.load_state_dict(checkpoint)
        assert draw(device) == (3, 1)


def test_a_cpu_run_never_starts_cuda_even_if_its_checkpoint_is_from_a_process_that_had(new_process):
    draw("cuda")
    with GlobalRandomness(3) as randomness:
        checkpoint = randomness.state_dict()
    new_process()
    with GlobalRandomness(3) as randomness:
        randomness.load_state_dict(checkpoint)
        randomness.state_dict()
    assert not torch.cuda.is_initialized()
    assert draw("cuda") == (7, 0)
