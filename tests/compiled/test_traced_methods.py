"""`traced` on any object: optimizers, arguments and results, and what is kept between calls."""

import copy
import functools
import types

import numpy as np
import pytest
import torch
from programs import calls_in
from torch import nn

from rlsandbox.agents import traced
from rlsandbox.compiled.tensors import calls
from rlsandbox.compiled.tensors.calls import CompiledMethods
from rlsandbox.core.errors import EnginesDisagreeError

OPTIMIZERS = {
    "Adam": torch.optim.Adam,
    "fused Adam": functools.partial(torch.optim.Adam, fused=True),
    "AMSGrad with decay": functools.partial(torch.optim.Adam, amsgrad=True, weight_decay=0.1, foreach=True),
    "AdamW": functools.partial(torch.optim.AdamW, weight_decay=0.5),
    "RMSprop": torch.optim.RMSprop,
    "centred RMSprop": functools.partial(torch.optim.RMSprop, centered=True, momentum=0.5),
    "SGD": torch.optim.SGD,
    "Nesterov": functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.01),
}


class Regression:
    def __init__(self, optimizer=torch.optim.Adam, network=None):
        torch.manual_seed(0)
        self.network = network or nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
        self.optimizer = optimizer(self.network.parameters(), lr=0.01)

    @traced
    def fit(self, inputs, targets):
        loss = (self.network(inputs).flatten() - targets).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 0.5)
        self.optimizer.step()
        return loss.detach()


def fitted(owner, methods=None, updates=30, shape=(3,)):
    """Under a scheduler, which changes the rate between calls. Gives the losses and the last weights."""
    data, scheduler = torch.Generator().manual_seed(1), torch.optim.lr_scheduler.ExponentialLR(owner.optimizer, 0.95)
    losses = []
    for _ in range(updates):
        batch = torch.randn(16, *shape, generator=data), torch.randn(16, generator=data)
        with methods.at_work() if methods else torch.enable_grad():
            losses.append(owner.fit(*batch))
        scheduler.step()
    return losses, owner.network.state_dict()


def compiled_call(function, *arguments, **state):
    """Gives the result of the last of three calls, the owner, and why it ran eagerly, if it did."""
    owner = type("Owner", (), {"call": traced(function)})()
    vars(owner).update(state)
    with (methods := CompiledMethods(owner)).at_work():
        *_, result = (owner.call(*arguments) for _ in range(3))
    return result, owner, methods.history.why_eager.get("call")


@pytest.mark.filterwarnings("ignore:.*lr_scheduler")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_compiles_whole_from_its_second_step(name):
    methods = CompiledMethods(owner := Regression(OPTIMIZERS[name]))
    torch.testing.assert_close(fitted(owner, methods), fitted(Regression(OPTIMIZERS[name])), atol=2e-5, rtol=1e-4)
    assert not methods.has_run_eagerly
    assert calls_in(methods.latest.trace.program) <= {"aten.maximum.out"}  # of AMSGrad


class LastOutput(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer, self.head = kind(3, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, sequences):
        return self.head(self.layer(sequences)[0][:, -1])


@pytest.mark.filterwarnings("ignore:.*lr_scheduler")
@pytest.mark.parametrize(
    "make",
    [
        lambda: LastOutput(nn.GRU),
        lambda: LastOutput(nn.LSTM),
        lambda: nn.Sequential(
            nn.Conv1d(5, 4, 2), nn.GELU(), nn.MaxPool1d(2), nn.Flatten(), nn.Dropout(), nn.Linear(4, 1)
        ),
        lambda: nn.Sequential(nn.TransformerEncoderLayer(3, 1, 8, batch_first=True), nn.Flatten(), nn.Linear(15, 1)),
    ],
)
def test_layers_that_are_partly_left_to_pytorch_learn_as_they_do_there(make):
    first = Regression(torch.optim.SGD, make())
    methods, plain = CompiledMethods(first), fitted(copy.deepcopy(first), updates=5, shape=(5, 3))
    torch.manual_seed(0)
    torch.testing.assert_close(fitted(first, methods, updates=5, shape=(5, 3)), plain, atol=2e-5, rtol=1e-4)
    assert not methods.has_run_eagerly


def test_what_is_read_before_a_write_keeps_its_old_value():
    def moved(self, new):
        old = self.weight.clone()
        self.weight.copy_(self.weight + new)
        return self.weight - old

    result, owner, why_eager = compiled_call(moved, torch.tensor([2.0]), weight=torch.zeros(1))
    assert (result.item(), owner.weight.item(), why_eager) == (2, 6, None)


def test_numbers_may_change_places_and_keep_their_kinds():
    def swap(self):
        self.a, self.b, self.mean = self.b, self.a + 1, self.mean + self.values.mean().item()
        return self.a / 2, self.a > self.b, self.a % 3

    result, owner, why_eager = compiled_call(swap, a=1, b=10, mean=0.0, values=torch.tensor([1.0, 2.0]))
    assert repr((result, owner.a, owner.b, owner.mean, why_eager)) == "((5.5, True, 2), 11, 3, 4.5, None)"


def test_arrays_arrive_as_tensors_and_what_is_assigned_in_an_argument_reaches_the_caller():
    def fill(self, out, batch, scale):
        out[::2] += scale
        batch.doubled = 2 * batch.values
        return {"sums": [batch.values.sum(), None]}

    out, batch = np.zeros(3), types.SimpleNamespace(values=torch.ones(2), doubled=None)
    result, _, why_eager = compiled_call(fill, out, batch, 0.5)
    assert (out.tolist(), batch.doubled.tolist(), result, why_eager) == (
        [1.5, 0, 1.5],
        [2, 2],
        {"sums": [2, None]},
        None,
    )


def test_an_argument_that_overlaps_another_is_never_taken_for_its_own_memory():
    def add_twice(self, total, step):
        total += step
        total += step

    values = torch.ones(2)
    _, _, why_eager = compiled_call(add_twice, values, values[:])
    assert (values.tolist(), "by another name" in why_eager) == ([64, 64], True)


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda self: 2 * self.weight, "needs gradients"), (lambda self: self.weight.detach(), "held elsewhere too")],
)
def test_a_result_that_a_copy_cannot_stand_for_comes_from_pytorch(function, reason):
    result, owner, why_eager = compiled_call(function, weight=nn.Parameter(torch.ones(1)))
    assert reason in why_eager
    assert result.requires_grad or result.data_ptr() == owner.weight.data_ptr()


def test_a_method_that_creates_what_it_needs_is_compiled_from_its_second_call():
    def cached(self):
        if not hasattr(self, "levels"):
            self.levels = [torch.arange(3.0)]
        return self.levels[0].sum()

    assert compiled_call(cached)[::2] == (3, None)


def test_a_new_shape_at_each_call_is_not_compiled_until_it_recurs():
    methods = CompiledMethods(owner := Regression(torch.optim.SGD))
    were_compiled = []
    with methods.at_work():
        for rows in [2, 3, 4, 5, *[6] * calls.CALLS_BEFORE_ANOTHER_SHAPE, 2]:
            owner.fit(torch.ones(rows, 3), torch.ones(rows))
            were_compiled.append(methods.latest is not None)
    assert were_compiled == [True, True, *[False] * (calls.CALLS_BEFORE_ANOTHER_SHAPE + 1), True, True]


def test_an_audit_finds_a_fault_of_the_compiler(monkeypatch):
    from rlsandbox.compiled.tensors.operations import OPERATIONS

    monkeypatch.setitem(OPERATIONS, "floor", OPERATIONS["ceil"])
    with pytest.raises(EnginesDisagreeError, match="another result 0"):
        compiled_call(lambda self, values: values.floor(), torch.tensor([0.5]))
