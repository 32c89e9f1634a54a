import numpy as np
import pandas as pd
import pytest
import torch
from doubles import SMALL_DQN, weights
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from torch import nn

from agents.cross_stitch import CrossStitch
from rlsandbox import InputError, MultiTaskNetwork, load_agent, load_trunk, train
from rlsandbox.agents import DQN
from rlsandbox.agents.migrations import _with_each_tasks_statistics
from rlsandbox.networks import Conditioned, Experts, Pooled
from rlsandbox.networks.shared_trunk import MLP
from rlsandbox.records.snapshots import capture, restore

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = pd.DataFrame({"up": X[:, 0] + X[:, 1], "down": -X[:, 0], "side": X[:, 2] > 0})
POLES = ["CartPole-v1", "Acrobot-v1"]


def small(**settings):
    return MultiTaskNetwork(**{"hidden": (16, 16), "max_epochs": 8, "learning_rate": 0.02} | settings)


def built(scheme, outputs=(2, 2)):
    return scheme([(3,)] * len(outputs), outputs, lambda shape: MLP(*shape, 4))


def test_pooled_is_one_network_with_a_one_hot_task_as_input():
    network, inputs = built(Pooled, (2, 3)), torch.randn(5, 3)
    first = network.trunk[0]
    widened = torch.cat([first.weight, torch.stack(list(network.task_biases)).T], dim=1)
    for task, count in enumerate((2, 3)):
        told = torch.cat([inputs, torch.eye(2)[task].expand(5, 2)], dim=1)
        expected = network.heads[0](torch.relu(told @ widened.T + first.bias))[:, :count]
        assert torch.allclose(network(inputs, task), expected, atol=1e-6)


def test_conditioned_tasks_start_alike_and_their_own_heads_learn_at_three_tenths_of_the_rate():
    network, inputs = built(Conditioned), torch.randn(5, 3)
    before = network(inputs, 0).detach()
    assert torch.equal(before, network(inputs, 1))
    network(inputs, 0).sum().backward()
    torch.optim.Adam([network.heads[0].bias, network.own_heads[0].bias], lr=1).step()
    assert (before - network(inputs, 0)).detach().numpy() == pytest.approx(1.3, abs=1e-4)
    assert (before - network(inputs, 1)).detach().numpy() == pytest.approx(1.0, abs=1e-4)


def test_a_gate_mixes_the_experts():
    network, inputs = built(Experts), torch.randn(5, 3)
    network.gates[1].load_state_dict({"weight": torch.zeros(4, 3), "bias": torch.tensor([3.0, 1, 0, 0]).log()})
    mixed = 0.75 * network.trunk[0](inputs) + 0.25 * network.trunk[1](inputs)
    assert torch.allclose(network(inputs, 1), network.heads[1](mixed), atol=1e-6)


SETTINGS = [{"sharing": each} for each in ("pooled", "conditioned", "experts", CrossStitch)] + [{"shared_layers": 1}]


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_estimator_learns_with_each_scheme(settings):
    model = small(**settings).fit(X, Y)
    assert min(model.task_scores(X, Y).values()) > 0.9
    assert model.accelerated_
    assert model.transform(X).shape == (120, 16 if "shared_layers" in settings else 3 * 16)


def test_the_estimator_says_once_what_it_cannot_compile_and_learns_even_under_no_grad(caplog):
    class Noisy(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) + 0.01 * np.random.rand()

    with torch.no_grad():
        models = [small(trunk=lambda: Noisy(3, 8), max_epochs=3).fit(X, Y["up"]) for _ in range(2)]
    assert models[1].score(X, Y["up"]) > 0.9
    assert len(caplog.messages) == len(set(caplog.messages)) > 0
    assert "MultiTaskNetwork runs partly in Python" in caplog.text


@pytest.mark.parametrize("settings", [*SETTINGS[:3], {"shared_layers": 2, "hidden": (8, 7, 6)}])
def test_a_dqn_trains_and_is_saved_with_each_scheme(settings, tmp_path):
    agent = DQN(**SMALL_DQN | {"hidden": (8, 8)} | settings)
    reference = train(agent.replace(), POLES, steps=60, engine="reference")
    if settings.get("sharing") != "experts":
        assert weights(train(agent, POLES, steps=60, engine="compiled")) == pytest.approx(weights(reference), abs=1e-4)
    reference.save(tmp_path / "agent")
    loaded = load_agent(tmp_path / "agent")
    assert reference.updates > 0
    assert np.array_equal(weights(loaded), weights(reference))
    loaded.task = 1
    assert loaded.values(np.zeros((1, 6), np.float32)).shape == (1, 3)


def test_only_the_first_layers_are_shared():
    network = small(hidden=(9, 8, 7), shared_layers=1, max_epochs=1).fit(X, Y).networks_[0]
    assert [len(each) for each in network.trunk.parameters()] == [9, 9]
    assert [len(each) for each in network.heads[2].parameters()] == [8, 8, 7, 7, 2, 2]


def own_rows(slopes, rows):
    inputs = {task: RNG.normal(size=(rows, 6)) for task in range(len(slopes))}
    return inputs, {task: inputs[task] @ slope + 0.3 * RNG.normal(size=rows) for task, slope in enumerate(slopes)}


@pytest.mark.parametrize(("slopes", "rows", "alike"), [(np.ones((40, 6)), 6, True), (np.eye(6), 40, False)])
def test_auto_pools_only_tasks_that_are_alike_and_is_then_that_very_fit(slopes, rows, alike):
    inputs, labels = own_rows(slopes, rows)
    auto = small(sharing="auto", hidden=[4], same_target=True).fit(inputs, labels)
    assert (auto.sharing_ in ("pooled", "conditioned")) == alike
    assert list(auto.sharing_losses_) == ["trunk", "pooled", "conditioned", "experts", "separate"]
    assert auto.sharing_ == min(auto.sharing_losses_, key=auto.sharing_losses_.get)
    named = {"shared": False} if auto.sharing_ == "separate" else {"sharing": auto.sharing_}
    twin = small(hidden=[4], same_target=True, **named).fit(inputs, labels)
    assert np.array_equal(twin.predict(inputs)[0], auto.predict(inputs)[0])


def test_auto_judges_classifiers_by_their_errors():
    sides = pd.DataFrame(X + RNG.normal(size=X.shape) > 0)
    errors = np.array(list(small(sharing="auto", max_epochs=2).fit(X, sides).sharing_losses_.values())) * 3 * 24
    assert errors == pytest.approx(errors.round(), abs=1e-4)
    assert 0 < errors.min() < 36


def test_validation_rows_choose_the_decay_and_a_refit_learns_from_them_too():
    assert small(weight_decay=[30, 0]).fit(X, Y).weight_decay_ == 0
    noise, model = RNG.normal(size=10), small(max_epochs=1, refit=True)
    plain = model.fit(X[:10], noise).predict(X)
    assert not any(np.array_equal(plain, model.fit(X[:10], noise + np.eye(10)[row]).predict(X)) for row in range(10))


def test_predictions_do_not_depend_on_the_threads():
    inputs, threads = RNG.normal(size=(300, 27)), torch.get_num_threads()
    model, predictions = small(hidden=[128], max_epochs=1).fit(inputs, inputs[:, 0]), []
    for count in (1, 2, threads):
        torch.set_num_threads(count)
        predictions.append(np.concatenate([model.predict(inputs[:rows]) for rows in range(1, 70)]))
    assert np.array_equal(*predictions[:2])


def test_transform_feeds_a_pipeline():
    assert (
        make_pipeline(small(), Ridge())
        .set_output(transform="pandas")
        .fit(X, Y[["up", "down"]])
        .score(X, Y[["up", "down"]])
        > 0.95
    )


def test_embedded_categories_are_learned_and_travel_with_the_trunk(tmp_path):
    liking, items = RNG.normal(size=50), RNG.integers(50, size=600)
    rows = pd.DataFrame({"item": 10**17 + items, "hour": 0.5})
    model = small(embed=["item"]).fit(rows, {"ann": liking[items], "bo": -liking[items]})
    assert model.score(rows, {"ann": liking[items]}) > 0.9
    unknown = model.predict(pd.DataFrame({"item": ["new", "newer"], "hour": 0.5}))["ann"]
    assert unknown[0] == unknown[1]
    model.fitted_trunk().save(tmp_path / "trunk")
    newcomer = small(embed=["item"], pretrained=load_trunk(tmp_path / "trunk"), frozen=True)
    assert newcomer.fit(rows[:15], liking[items[:15]]).score(rows, liking[items]) > 0.8


def normalised(shape):
    return nn.Sequential(nn.Linear(*shape, 16), nn.BatchNorm1d(16), nn.ReLU())


@pytest.mark.parametrize("sharing", ["trunk", "conditioned"])
def test_batch_norm_copes_with_tasks_whose_inputs_are_unlike(sharing):
    inputs, labels = {"near": X, "far": X + 20}, dict.fromkeys(["near", "far"], X[:, 0] > 0)
    model = small(trunk=normalised, sharing=sharing, learning_rate=3e-3, max_epochs=15).fit(inputs, labels)
    assert min(model.task_scores(inputs, labels).values()) > 0.9


def test_a_batch_norm_does_not_hide_the_task_from_a_pooled_network():
    opposed = {"up": X[:, 0], "down": -X[:, 0]}
    assert small(trunk=normalised, sharing="pooled").fit(X, opposed).score(X, opposed) > 0.8


class NormalisedDQN(DQN):
    def make_trunk(self, shape):
        return normalised(shape)


def test_a_dqns_tasks_keep_their_own_statistics_and_format_1_gave_them_one_set():
    agent = train(NormalisedDQN(learning_starts=10, batch_size=8), POLES, steps=30)
    state = agent.network.state_dict()
    assert not torch.equal(state["statistics.0.1.running_mean"], state["statistics.1.1.running_mean"])
    old = {name: value for name, value in state.items() if not name.startswith("statistics")}
    migrated = restore(_with_each_tasks_statistics({"state_dict": capture(old, "old")}, agent)["state_dict"])
    assert migrated.keys() == state.keys()
    assert torch.equal(migrated["statistics.1.1.running_var"], old["trunk.1.running_var"])


def test_each_tasks_columns_are_matched_by_name():
    frame, labels = pd.DataFrame(X, columns=["a", "b", "c"]), {"one": Y.up, "two": Y.down}
    plain = small(max_epochs=1).fit({"one": frame, "two": frame}, labels)
    mixed = small(max_epochs=1).fit({"one": frame, "two": frame[["c", "a", "b"]]}, labels)
    assert np.array_equal(plain.predict({"two": frame})["two"], mixed.predict({"two": frame[["b", "c", "a"]]})["two"])
    reused = small(max_epochs=1, pretrained=plain.fitted_trunk(), frozen=True)
    turned = frame[["c", "a", "b"]]
    assert np.array_equal(reused.fit(turned, Y.up).predict(turned), reused.fit(frame, Y.up).predict(frame))
    with pytest.raises(InputError, match="fitted on the columns"):
        plain.predict({"two": frame.rename(columns={"a": "z"})})


def test_gradient_cosines_match_tasks_by_name():
    model = small(max_epochs=1).fit(X, Y)
    assert np.array_equal(model.gradient_cosines(X, Y), model.gradient_cosines(X, Y[["side", "up", "down"]]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sharing": "poold"}, "Did you mean 'pooled'"),
        ({"sharing": "pooled", "shared": False}, "would do nothing"),
        ({"sharing": "pooled", "shared_layers": 1}, "Leave shared_layers out"),
        ({"shared_layers": 3}, "from 1 to the 2 layers"),
        ({"sharing": "auto", "validation_fraction": 0}, "takes validation rows"),
        ({"sharing": "pooled", "trunk": nn.Linear(3, 3, bias=False)}, "through its bias"),
        ({"embed": ["item"]}, "embed names 'item'"),
        ({"weight_decay": -1}, "weight_decay must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        small(**settings).fit(X, Y)


def test_a_dqn_refuses_shared_layers_that_its_own_trunk_would_ignore():
    with pytest.raises(InputError, match="shared_layers=1 would do nothing"):
        train(NormalisedDQN(shared_layers=1), "CartPole-v1", 1)
