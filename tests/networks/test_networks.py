import copy

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from rlsandbox import InputError, MultiTaskNetwork
from rlsandbox.compiled.tensors import calls
from rlsandbox.compiled.tensors.calls import RepeatedMethods
from rlsandbox.networks import SharedTrunk, Trunk
from rlsandbox.networks.batches import Rows, TaskBatch, in_turns
from rlsandbox.networks.fitting import Fitter
from rlsandbox.networks.inputs import Embeddings
from rlsandbox.networks.shared_trunk import MLP, DuelingHead, TaskPath
from rlsandbox.networks.sharing import SCHEMES, build_network


def network_for(sizes, outputs, hidden, dueling=False, seed=0):
    torch.manual_seed(seed)
    head = DuelingHead if dueling else nn.Linear
    return SharedTrunk([(size,) for size in sizes], outputs, lambda shape: MLP(shape[0], *hidden), head, [5])


def batch_of(inputs, targets):
    return Rows(np.float32(inputs), np.float32(targets))


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).numpy()


def gradients_of(parameters):
    return flat(torch.zeros_like(p) if p.grad is None else p.grad for p in parameters)


@pytest.mark.parametrize("sharing", SCHEMES)
@settings(max_examples=2, phases=[Phase.generate])
@given(
    tasks=st.lists(
        st.tuples(st.integers(1, 9), st.integers(1, 5), st.integers(1, 17), st.booleans()), min_size=1, max_size=3
    ),
    hidden=st.lists(st.integers(2, 20), min_size=2, max_size=3),
    embedded=st.integers(0, 2),
    frozen=st.booleans(),
    decay=st.sampled_from([0, 2]),
    seed=st.integers(0, 99),
)
def test_a_compiled_padded_update_is_plain_pytorchs(sharing, tasks, hidden, embedded, frozen, decay, seed):
    tasks = [*tasks, tasks[0]]  # so that one task borrows another's path
    shapes, outputs = [(task[0] + 3 * embedded,) for task in tasks], [task[1] for task in tasks]
    rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    layers = None if sharing in ("pooled", "conditioned") else int(rng.integers(len(hidden))) + 1
    network = build_network(
        sharing, shapes, outputs, lambda shape: MLP(*shape, *hidden[:layers]), nn.Linear, hidden, layers
    )
    network.trunk.requires_grad_(not frozen)
    embeddings = Embeddings(nn.Embedding(4, 3) for _ in range(embedded))
    balance, sizes = rng.uniform(0.5, 2, len(tasks)).tolist(), list(zip(shapes, outputs, strict=True))
    fitter = Fitter(network, len(tasks), balance, embeddings, learning_rate=0.01, weight_decay=decay, task_sizes=sizes)
    plain, tables = copy.deepcopy(network), copy.deepcopy(embeddings)
    ours, theirs = fitter.learner.parameters, [*plain.parameters(), *tables.parameters()]
    optimizer, telling = torch.optim.AdamW(theirs, 0.01, weight_decay=decay), True

    def plain_loss(task, rows):
        given, labels = plain(tables(torch.tensor(rows.inputs)), task), torch.tensor(rows.labels)
        return mse_loss(given[:, 0], labels) if labels.is_floating_point() else cross_entropy(given, labels)

    def rows_for(size, width, n, has_classes):
        inputs = np.float32(np.hstack([rng.normal(size=(n, size)), rng.integers(4, size=(n, embedded))]))
        return Rows(inputs, rng.integers(width, size=n) if has_classes else np.float32(rng.uniform(0, 3, n)))

    with fitter.fitting(), (methods := RepeatedMethods(fitter.steps)).at_work():
        for _ in range(4):
            training, turns = [rows_for(*task) for task in tasks], [len(tasks) - 1, *rng.integers(len(tasks), size=2)]
            batches = [TaskBatch(task, rng.permutation(tasks[task][2]), rng.uniform(0.5, 1)) for task in turns]
            for task in turns:
                expected = plain_loss(task, training[task]).item()
                assert fitter.measure(task, training[task]) == pytest.approx(expected, 1e-4, 1e-6)
            for parameter in theirs:
                parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
            sum(
                scale * fitter.learner.weights[task] * plain_loss(task, training[task]) for task, _, scale in batches
            ).backward()
            norm = nn.utils.clip_grad_norm_(theirs, 10.0).item()
            optimizer.step()
            assert fitter.update(training, batches) == pytest.approx(norm, 1e-4, 1e-6)
            # Adam blows a gradient of pure rounding error up to a whole step, and remembers it. Those are left out.
            telling &= (np.abs(gradients_of(theirs)) > 1e-5) | (gradients_of(theirs) == 0)
            unpadded = [own.detach()[: len(other)] for own, other in zip(ours, theirs, strict=True)]
            assert flat(unpadded)[telling] == pytest.approx(flat(theirs)[telling], abs=2e-5)
            for own, other in zip(unpadded, theirs, strict=True):
                other.detach().copy_(own)
    assert not methods.has_run_eagerly


def test_tasks_that_borrow_a_path_each_move_their_own_head_alone():
    network = network_for([1] * 3, [1] * 3, [4])
    network.heads[1].bias.requires_grad_(False)
    for head, bias in zip(network.heads, (1, 2, 3), strict=True):
        head.load_state_dict({"weight": torch.zeros(1, 4), "bias": torch.tensor([bias])})
    fitter, training = Fitter(network, 3, learning_rate=0.5, task_sizes=[((1,), 1)] * 3), [batch_of([[0]], [10])] * 3
    with fitter.fitting(), (methods := RepeatedMethods(fitter.steps)).at_work():
        assert [fitter.measure(task, training[task]) for task in (0, 1, 2, 0)] == [81, 64, 49, 81]
        fitter.update(training, [TaskBatch(task, np.arange(1)) for task in (1, 2)])
    assert [head.bias.item() for head in network.heads] == pytest.approx([1, 2, 3.5])  # Adam's first step is its rate
    assert not methods.has_run_eagerly


def test_separate_networks_that_know_different_categories_share_their_programs(monkeypatch):
    traced, trace = [], calls.trace
    monkeypatch.setattr(calls, "trace", lambda *given: traced.append(given[0].__name__) or trace(*given))
    inputs = {task: np.c_[np.arange(50) % (task + 2), np.ones(50)] for task in range(6)}
    model = MultiTaskNetwork(shared=False, hidden=[13], embed=[0], max_epochs=1, kinds="regression")
    model.fit(inputs, {task: rows[:, 0] for task, rows in inputs.items()})
    assert traced.count("add_gradient") == 1
    assert [len(team.embeddings[0].weight) for team in model._teams.values()] == [3, 4, 5, 6, 7, 8]


@given(sizes=st.lists(st.integers(1, 300), min_size=33, max_size=60), batch_size=st.integers(1, 40))
def test_tasks_that_take_turns_see_each_row_as_often_and_count_alike(sizes, batch_size):
    training = [Rows(np.arange(size), np.arange(size)) for size in sizes]
    updates = list(in_turns(training, batch_size, np.random.default_rng(0)))
    seen, counted = [np.zeros(size) for size in sizes], np.zeros(len(sizes))
    for task, chosen, scale in (batch for update in updates for batch in update):
        assert 0 < len(chosen) <= batch_size
        seen[task][chosen] += 1
        counted[task] += scale / len(updates)
    assert len(set(np.concatenate(seen))) == 1
    assert counted == pytest.approx(1)


def test_a_row_without_a_label_adds_nothing():
    inputs = np.random.default_rng(0).normal(size=(6, 2))
    estimator = MultiTaskNetwork(hidden=[4], max_epochs=2, validation_fraction=0, kinds="regression")
    with_blanks = estimator.fit(inputs, [3, np.nan, 1, None, 2, 5]).predict(inputs)
    assert np.array_equal(with_blanks, estimator.fit(inputs[[0, 2, 4, 5]], [3, 1, 2, 5]).predict(inputs))
    assert not np.allclose(with_blanks, estimator.fit(inputs, [3, 0, 1, 0, 2, 5]).predict(inputs), atol=0.01)


def test_two_fractions_are_classes_and_are_scored():
    inputs = np.linspace(-1, 1, 40)[:, None]
    labels = np.where(inputs[:, 0] > 0, 1.5, 0.5)
    assert MultiTaskNetwork(max_epochs=5, validation_fraction=0).fit(inputs, labels).score(inputs, labels) == 1


def test_a_tasks_path_is_a_view_of_the_network():
    network = network_for([3, 4], [1, 2], [6])
    path = TaskPath(network, 1)
    assert list(path) == [network.inputs[1], network.trunk, network.heads[1]]
    assert path[:-1](torch.zeros(1, 4)).shape == (1, 6)
    path[-1] = network.heads[0] = nn.Linear(6, 9)
    assert (network.heads[1].out_features, path(torch.zeros(1, 4)).shape) == (9, (1, 9))


def test_a_dueling_head_centres_its_advantages():
    head = DuelingHead(1, 2)
    head.load_state_dict({"weight": torch.zeros(3, 1), "bias": torch.tensor([10.0, 1.0, 3.0])})
    assert head(torch.zeros(1, 1)).tolist() == [[9, 11]]


def test_opposed_tasks_have_a_gradient_cosine_of_minus_one():
    network = network_for([3, 3], [1, 1], [4])
    network.heads[1].load_state_dict(network.heads[0].state_dict())
    batches = [batch_of([[1, 2, 3]], [target]) for target in (100, -100)]
    fitter = Fitter(network, 2)
    cosines = fitter.learner.gradient_cosines([fitter.loss(task, rows) for task, rows in enumerate(batches)])
    assert cosines == pytest.approx(np.array([[1, -1], [-1, 1]]), abs=1e-6)


@pytest.mark.parametrize(("balance", "moves"), [("equal", True), ("PCGrad", False), ("MGDA", False), ("UPGrad", False)])
def test_an_aggregator_leaves_the_trunk_alone_where_tasks_pull_straight_against_each_other(balance, moves):
    network = network_for([3, 3], [1, 1], [4])
    network.heads[1].load_state_dict(network.heads[0].state_dict())
    fitter = Fitter(network, 2, balance)
    fitter.learner.backward(
        [fitter.loss(task, batch_of([[1, 2, 3]], [target])) for task, target in enumerate((10, -5))]
    )
    assert (np.abs(flat(p.grad for p in network.trunk.parameters())).max() > 0.1) == moves
    assert all(head.bias.grad.abs() > 1 for head in network.heads)


def test_uncertainty_weighting_learns_to_trust_the_noisy_task_less():
    fitter = Fitter(network_for([1, 1], [1, 1], [2]), 2, "uncertainty", learning_rate=0.05)
    training = [batch_of([[0], [0]], [noise, -noise]) for noise in (0.1, 5)]
    for _ in range(30):
        fitter.update(training, [TaskBatch(task, np.arange(2)) for task in range(2)])
    quiet, noisy = fitter.learner.balancer.log_var.tolist()
    assert quiet < 0 < noisy


def test_a_trunk_keeps_its_upper_layers_when_the_inputs_differ():
    source, target = network_for([4], [2], [6, 7]), network_for([9], [3], [6, 7], seed=1)
    assert Trunk.of(source).put_into(target) == ["trunk.2.weight", "trunk.2.bias"]
    assert torch.equal(target.trunk[2].weight, source.trunk[2].weight)
    with pytest.raises(InputError, match="do not fit"):
        Trunk.of(source).put_into(network_for([4], [2], [6, 8]))
