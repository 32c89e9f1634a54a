"""Random graphs with views and writes in place, against eager PyTorch."""

import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from programs import cloned, compiled

SIDE = 6


def copied(a, b):
    return a.copy_(b.clone())


def assigned(a, b):
    a[1:4, ::2] = b[2:5, 1::2].clone()
    return a


def scattered(a, b):
    return a.scatter_add_(1, b.abs().mul(7).long() % SIDE, b.clone())


def by_rows(a, b):
    a[torch.arange(SIDE), b.argmax(1)] = b.amin(1)
    return a


VIEWS = [lambda a, b: a.T, lambda a, b: a.detach(), lambda a, b: a.data[:], lambda a, b: a.T.contiguous().T]
NEW = [
    lambda a, b: a + b,
    lambda a, b: a * b[:1],
    lambda a, b: a.clone(),
    lambda a, b: a.flip(0),
    lambda a, b: (a @ b) / SIDE,
    lambda a, b: a - b.mean(1, keepdim=True),
    lambda a, b: a + b.amax(0) - b.sum() / 36,
    lambda a, b: torch.where(a > b + 0.01, a, b.T),
    lambda a, b: torch.cat([a[:2], b.T[2:]]),
    lambda a, b: a.reshape(-1).roll(5).view(SIDE, SIDE),
    lambda a, b: a.cumsum(1) / 3,
    lambda a, b: a[b.argmax(0)],
    lambda a, b: torch.zeros_like(a),
    lambda a, b: torch.tensor([[0.5], [1], [2], [3], [4], [5]]) * a / 4,
    lambda a, b: torch.randn_like(a),
]
IN_PLACE = [
    lambda a, b: a.add_(b.clone(), alpha=0.5),
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.clamp_(-1, 1),
    lambda a, b: a.zero_(),
    lambda a, b: a.uniform_(),
    lambda a, b: (a[0].sub_(b[:, 1].clone()), a)[1],
    lambda a, b: (a.diagonal().fill_(1), a)[1],
    lambda a, b: (a[:, 1].copy_(a[:, 0]), a)[1],
    lambda a, b: torch.add(b.clone(), 1, out=a),
    *(copied, assigned, scattered, by_rows),
]
STEPS = st.tuples(st.sampled_from(VIEWS + NEW + IN_PLACE), st.integers(0, 99), st.integers(0, 99))


@settings(max_examples=120)
@example([(NEW[2], 0, 0), (copied, 0, 1), (NEW[0], 0, 2)], 0)  # a copy is taken, and then the original is overwritten
@given(st.lists(STEPS, min_size=3, max_size=14), st.integers(0, 99))
def test_a_random_graph_gives_and_leaves_what_pytorch_does(steps, seed):
    def function(*arguments):
        tensors = list(arguments)
        for step, first, second in steps:
            tensors.append(step(tensors[first % len(tensors)], tensors[second % len(tensors)]))
        return cloned(tensors[-3:])

    def outcome(run):
        torch.manual_seed(seed)
        arguments = [torch.randn(SIDE, SIDE), torch.randn(SIDE, SIDE)]
        return run(*arguments), run(*arguments), arguments, torch.rand(1)

    run = compiled(function, torch.ones(SIDE, SIDE), torch.ones(SIDE, SIDE))
    torch.testing.assert_close(outcome(run), outcome(function), rtol=1e-4, atol=1e-4)
