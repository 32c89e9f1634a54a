import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from rlsandbox import InputError
from rlsandbox.networks import SharedTrunk, Trunk
from rlsandbox.networks.balancing import fixed_weights
from rlsandbox.networks.compiled_learner import CompiledLearner
from rlsandbox.networks.losses import Batch, batch_loss
from rlsandbox.networks.shared_trunk import MLP, DuelingHead
from rlsandbox.networks.torch_learner import TorchLearner, gradient_cosines


def network_for(sizes, outputs, hidden, dueling=False, seed=0):
    torch.manual_seed(seed)
    head = DuelingHead if dueling else nn.Linear
    return SharedTrunk([(size,) for size in sizes], outputs, lambda shape: MLP(shape[0], *hidden), head, 5)


def batch_of(inputs, targets):
    count = len(targets)
    return Batch(np.float32(inputs), np.zeros(count, np.int64), np.float32(targets), np.ones(count, np.float32))


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).numpy()


@given(
    tasks=st.lists(
        st.tuples(
            st.integers(1, 9),
            st.integers(1, 5),
            st.integers(0, 17),
            st.sampled_from(["squared", "huber", "cross_entropy"]),
        ),
        min_size=1,
        max_size=3,
    ),
    hidden=st.lists(st.integers(1, 20), min_size=1, max_size=3),
    dueling=st.booleans(),
    frozen=st.booleans(),
    max_norm=st.sampled_from([0.05, 100.0]),
    seed=st.integers(0, 99),
)
def test_the_compiled_learner_matches_pytorch(tasks, hidden, dueling, frozen, max_norm, seed):
    sizes, outputs, rows, losses = zip(*tasks, strict=True)
    rng = np.random.default_rng(seed)
    network = network_for(sizes, outputs, hidden, dueling, seed)
    network.trunk.requires_grad_(not frozen)
    twin, balance = copy.deepcopy(network), rng.uniform(0.5, 2, len(tasks)).tolist()
    compiled = CompiledLearner(network, losses, max_norm, fixed_weights(balance, len(tasks)))
    reference = TorchLearner(twin, losses, max_norm, balance)
    for _ in range(4):
        batches = [
            Batch(
                np.float32(rng.normal(size=(n, size))),
                rng.integers(width, size=n),
                *np.float32(rng.uniform(0, 3, (2, n))),
            )
            for size, width, n in zip(sizes, outputs, rows, strict=True)
        ]
        compiled.add_gradients(batches)
        gradients, compiled.gradients = compiled.gradients, np.zeros_like(compiled.gradients)
        predictions, expected = compiled.step(batches, 0.01), reference.step(batches, 0.01)
        clipped = flat(torch.zeros_like(p) if p.grad is None else p.grad for p in twin.parameters())
        scale = min(1, max_norm / (reference.gradient_norm + 1e-6))
        assert gradients * scale == pytest.approx(clipped, rel=1e-4, abs=1e-6)
        assert np.concatenate(predictions) == pytest.approx(np.concatenate(expected), abs=1e-5)
        assert (compiled.loss, compiled.gradient_norm) == pytest.approx(
            (reference.loss, reference.gradient_norm), 1e-4, 1e-6
        )
        # Adam blows a gradient of pure rounding error up to a whole step, so those entries cannot be compared.
        telling = (np.abs(clipped) > 1e-5) | ((clipped == 0) & (gradients == 0))
        assert flat(network.parameters())[telling] == pytest.approx(flat(twin.parameters())[telling], abs=2e-5)
        twin.load_state_dict(network.state_dict())


def test_a_row_without_a_label_adds_nothing():
    outputs = torch.ones(2, 1, requires_grad=True)
    loss, _ = batch_loss(outputs[:1], batch_of([[0]], [3]), "squared")
    loss.backward()
    assert (loss.item(), outputs.grad.ravel().tolist()) == (4, [-4, 0])
    assert batch_loss(outputs[:0], batch_of([], []), "squared")[0].item() == 0


def test_a_dueling_head_centres_its_advantages():
    head = DuelingHead(1, 2)
    head.load_state_dict({"weight": torch.zeros(3, 1), "bias": torch.tensor([10.0, 1.0, 3.0])})
    assert head(torch.zeros(1, 1)).tolist() == [[9, 11]]


def test_opposed_tasks_have_a_gradient_cosine_of_minus_one():
    network = network_for([3, 3], [1, 1], [4])
    network.heads[1].load_state_dict(network.heads[0].state_dict())
    batches = [batch_of([[1, 2, 3]], [target]) for target in (100, -100)]
    assert gradient_cosines(network, batches, ["squared"] * 2) == pytest.approx(np.array([[1, -1], [-1, 1]]), abs=1e-6)


@pytest.mark.parametrize(("balance", "moves"), [("equal", True), ("PCGrad", False), ("MGDA", False), ("UPGrad", False)])
def test_an_aggregator_leaves_the_trunk_alone_where_tasks_pull_straight_against_each_other(balance, moves):
    network = network_for([3, 3], [1, 1], [4])
    network.heads[1].load_state_dict(network.heads[0].state_dict())
    learner = TorchLearner(network, ["squared"] * 2, 1e9, balance)
    learner.step([batch_of([[1, 2, 3]], [target]) for target in (10, -5)], 0.01)
    assert (np.abs(flat(p.grad for p in network.trunk.parameters())).max() > 0.1) == moves
    assert all(head.bias.grad.abs() > 1 for head in network.heads)


def test_uncertainty_weighting_learns_to_trust_the_noisy_task_less():
    learner = TorchLearner(network_for([1, 1], [1, 1], [2]), ["squared"] * 2, 10, "uncertainty")
    for _ in range(30):
        learner.step([batch_of([[0], [0]], [noise, -noise]) for noise in (0.1, 5)], 0.05)
    quiet, noisy = learner.balancer.log_var.tolist()
    assert quiet < 0 < noisy


def test_a_trunk_keeps_its_upper_layers_when_the_inputs_differ():
    source, target = network_for([4], [2], [6, 7]), network_for([9], [3], [6, 7], seed=1)
    assert Trunk.of(source).put_into(target) == ["trunk.2.weight", "trunk.2.bias"]
    assert torch.equal(target.trunk[2].weight, source.trunk[2].weight)
    with pytest.raises(InputError, match="do not fit"):
        Trunk.of(source).put_into(network_for([4], [2], [6, 8]))
