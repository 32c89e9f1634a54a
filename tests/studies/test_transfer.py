import numpy as np
import pandas as pd
import pytest
from doubles import QUIET, SMALL_DQN, scalars, weights

from agents.cross_stitch import CrossStitch
from agents.soft_dqn import SoftDQN
from rlsandbox import Arm, InputError, Linear, TransferStudy, evaluate, load_results, load_trunk, train
from rlsandbox.agents import DQN, DQNPlus, RandomAgent
from rlsandbox.envs import GridWorld
from rlsandbox.envs.minigrid_family import MiniGrids
from rlsandbox.envs.rooms import Rooms
from rlsandbox.networks import SharedTrunk
from rlsandbox.studies.transfer.data_families import Digits

TINY = {"steps": 160, "seeds": 2, "evaluations": 2}
BARELY = {"arms": "shared", "steps": 2, "seeds": 1, "rates": 0.01, "evaluations": 1, "engine": "reference"}
CORRIDORS = {"right": GridWorld("S..G", time_limit=9), "left": GridWorld("G..S", time_limit=9)}


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    return TransferStudy("rooms", **TINY).run(tmp_path_factory.mktemp("rooms"), **QUIET)


def test_sharing_reaches_the_threshold_sooner_on_rooms(tmp_path):
    results = TransferStudy("rooms", arms=["shared"], seeds=1, evaluations=16).run(tmp_path, **QUIET)
    assert results.transfer().loc[0, ["censored", "bound"]].tolist() == [0, "exact"]
    assert results.transfer().speedup[0] > 1.5


def test_every_arm_runs_against_its_baseline_with_a_curve_for_each_task(rooms):
    table = pd.read_csv(rooms.folder / "transfer.csv")
    assert list(zip(table.arm, table.baseline, strict=True)) == [
        *((arm, "separate") for arm in ("shared", "pooled", "conditioned")),
        ("unrelated-shared", "unrelated-separate"),
        *((arm, "scratch") for arm in ("fine-tuned", "frozen", "unrelated-fine-tuned", "one-task-fine-tuned")),
        *[("pooled", "shared"), ("conditioned", "shared"), ("conditioned", "pooled")],
        *[("shared", "unrelated-shared"), ("fine-tuned", "unrelated-fine-tuned")],
    ]
    assert table.area[11] == pytest.approx(table.area[0] - table.area[3])
    assert {f"task/goal {number}" for number in range(1, 9)} <= scalars(rooms.folder / "rooms/separate/mean").keys()
    assert [chart.name for chart in rooms.charts()] == ["curves", "gain per task", "trunk features", "gradient cosine"]
    assert any("No run reached the threshold of 0.8" in sentence for sentence in rooms.verdict())
    assert any("1,280 steps" in sentence for sentence in rooms.verdict())
    assert set(rooms.summary().engine) == {"compiled"}


def test_the_floor_is_random_play(tmp_path):
    study = TransferStudy(CORRIDORS, agent=DQN(**SMALL_DQN), arms="shared", steps=5, seeds=2, rates=0.01, evaluations=1)
    assert study.run(tmp_path, **QUIET).arms[0].floors["random play"] == pytest.approx([0, 0], abs=1e-9)


class LikeDQNPlus(DQN):
    double, n_steps, layer_norms, negative_slope = True, 2, 1, 0.1
    learning_rate, epsilon = Linear(4e-3, 0.0), Linear(1.0, 0.05, 0.3)
    buffer_size, target_update_interval, max_grad_norm = 100_000, 300, 10.0


def test_equal_agents_are_treated_equally_and_a_schedule_keeps_its_shape(tmp_path):
    def settings(tasks, agent, name):
        study = TransferStudy(tasks, agent=agent, **BARELY)
        return study.run(tmp_path / name, **QUIET).series[-1].group.identity["settings"]

    plus = settings("rooms", DQNPlus(), "plus")
    assert plus == settings("rooms", LikeDQNPlus(), "own")
    assert (plus["target_update_interval"], plus["learning_rate"]) == (300, "linear:0.01:0:1")
    assert settings(CORRIDORS, DQN(), "envs")["learning_rate"] == "linear:0.01:0:1"


def test_own_arms_contrasts_and_a_budget_for_new_tasks(tmp_path):
    arms = [
        Arm("stitched", {"sharing": CrossStitch}),
        Arm("narrow", {"hidden": [5, 6], "sharing": "pooled"}, agent=SoftDQN()),
        Arm("from-narrow", source="narrow", frozen=True),
    ]
    budget = {"steps": 40, "held_out_steps": 20, "seeds": 1, "evaluations": 1, "eval_episodes": 1, "rates": 0.01}
    study = TransferStudy(
        "cartpole", arms=arms, contrasts=[("stitched", "narrow")], settings={"learning_starts": 30}, **budget
    )
    results = study.run(tmp_path, **QUIET)
    assert results.transfer()[["arm", "baseline"]].to_numpy().tolist()[2:] == [
        ["from-narrow", "from-narrow-scratch"],
        ["stitched", "narrow"],
    ]
    new = results.agent("cartpole", "from-narrow")
    assert (type(new), new.hidden, new.steps) == (SoftDQN, (5, 6), 20)
    matched = results.agent("cartpole", "narrow-separate")
    assert (type(matched), matched.hidden, matched.sharing) == (SoftDQN, (5, 6), "trunk")
    assert results.contrast("narrow-separate", "narrow").area == -results.transfer().area[1]
    with pytest.raises(InputError, match="no curves or gains"):
        results.contrast("separate", "from-narrow-scratch")


def test_schemes_that_an_own_network_rules_out_are_named():
    class OwnNetwork(DQN):
        def make_network(self, shapes, actions):
            return SharedTrunk(shapes, actions, self.make_trunk)

    study = TransferStudy(CORRIDORS, agent=OwnNetwork(), steps=9)
    assert study.describe() == "pooled and conditioned did not run: OwnNetwork builds its own network."


def test_a_family_leaves_out_the_settings_that_an_own_hook_would_ignore(tmp_path):
    class OwnLoss(DQN):
        def td_loss(self, values, targets):
            return (values - targets).abs()

    study = TransferStudy("rooms", agent=OwnLoss(), **BARELY)
    settings = study.run(tmp_path, **QUIET).series[-1].group.identity["settings"]
    assert (settings["loss"], settings["batch_size"]) == ("squared", 32)


def test_minigrids_tasks_are_as_specified():
    envs = [task.env.make() for task in MiniGrids().tasks("training", 0)]
    assert {(env.observation_space.shape, env.action_space.n, env.unwrapped.max_steps) for env in envs} == {
        ((275,), 3, 40)
    }
    view = envs[1].reset(seed=0)[0].reshape(5, 5, 11)
    assert np.array_equal(view.argmax(axis=2), envs[1].unwrapped.gen_obs()["image"][..., 0])
    assert (view.sum(axis=2) == 1).all()
    assert np.array_equal(train(DQN(), envs[1], steps=1).encoders[0](view.ravel()), view.ravel())  # not stretched
    assert 0 < evaluate(train(RandomAgent(), envs[0], steps=1), envs[0], episodes=9).mean < 0.6


class Forgetful(Rooms):
    def tasks(self, role, seed):
        return super().tasks("training", seed)


def test_arms_get_the_same_samples_and_updates_for_each_task(rooms):
    shared, separate = rooms.agent("rooms", "shared"), rooms.agent("rooms", "separate", task=7)
    assert (shared.steps, shared.updates) == (separate.steps, separate.updates) == (160, 30)
    assert rooms.agent("rooms", "one-task").steps == 8 * 160


def test_held_out_arms_start_from_their_own_seeds_trunk(rooms):
    source = load_trunk(rooms.folder / "rooms/shared/seed-1/trunk.safetensors").weights["0.weight"]
    frozen, tuned = (
        rooms.agent("rooms", arm, seed=1, task=3).trunk().weights["0.weight"] for arm in ("frozen", "fine-tuned")
    )
    assert np.array_equal(frozen, source)
    assert 0 < np.abs(tuned - source).max() < 0.05


def test_measuring_gradients_does_not_disturb_training(rooms, tmp_path):
    often = TransferStudy("rooms", **TINY | {"evaluations": 8, "seeds": 1}, arms=["shared"]).run(tmp_path, **QUIET)
    assert np.array_equal(weights(often.agent("rooms", "shared")), weights(rooms.agent("rooms", "shared")))


def test_rooms_tasks_are_as_specified():
    training, unrelated, held_out = (Rooms().tasks(role, 5) for role in Rooms.roles)
    envs = [task.env.original for task in (*training, *held_out)]
    assert len({env.goal for env in envs}) == 12
    assert [task.env.original.goal for task in unrelated] == [env.goal for env in envs[:8]]
    assert len({task.env.arguments["projection"].tobytes() for task in (*training, *held_out, *unrelated)}) == 1 + 8


def test_the_rooms_score_is_1_for_the_shortest_way_and_0_for_running_from_it():
    task = Rooms().tasks("training", 0)[0]
    env = task.env.original
    moves, distance = np.array(env.moves), np.where(np.arange(49) == env.goal, 0, 99)
    for _ in range(49):
        distance = np.minimum(distance, 1 + distance[moves].min(axis=1))
    cells = np.sort([env.goal, *env.starts]).repeat(16)
    assert task.score(lambda _: distance[moves].argmin(axis=1)[cells]) == pytest.approx(1)
    assert task.score(lambda _: distance[moves].argmax(axis=1)[cells]) == pytest.approx(0, abs=1e-9)


def test_digits_tasks_share_no_image_with_each_other_or_the_test_set():
    tasks = [*Digits().tasks("training", 0), *Digits().tasks("held-out", 0)]
    images = np.concatenate([*(task.x[:100] for task in tasks), tasks[0].test_x])
    assert len(np.unique(images, axis=0)) == len(images) == 1797


def test_own_envs_of_different_sizes_and_a_subclass_with_a_rate_search(tmp_path):
    study = TransferStudy(
        ["CartPole-v1", "Acrobot-v1"],
        held_out=["MountainCar-v0"],
        agent=SoftDQN(**SMALL_DQN),
        score_range={"CartPole-v1": (0, 500), "Acrobot-v1": (-500, -80), "MountainCar-v0": (-200, -100)},
        arms=["frozen"],
        steps=40,
        seeds=[1_000_000],
        evaluations=1,
        eval_episodes=1,
        rates=[1e-3, 1e-2],
        search_seeds=1,
    )
    results = study.run(tmp_path, **QUIET)
    assert not results.incomplete
    assert {run.seed for series in results.searches for run in series.runs} == {1_000_001}
    assert set(results.curves().agent) == results.rates().keys() == {"shared", "scratch", "frozen"}


def test_the_search_picks_the_rate_that_learns(tmp_path):
    grids = {"near": GridWorld("S.G", time_limit=6), "back": GridWorld("G.S", time_limit=6)}
    study = TransferStudy(
        grids, agent=DQN(**SMALL_DQN, gamma=0.5), arms="shared", steps=600, seeds=1, rates=[1e-7, 1e-2], search_seeds=2
    )
    results = study.run(tmp_path, **QUIET)
    assert results.rates() == {"separate": 1e-2, "shared": 1e-2}
    assert results.summary()["mean"].tolist() == [1, 1]


def test_arms_that_a_launch_leaves_out_get_its_threshold(tmp_path):
    for arm, threshold in (("frozen", 0.5), ("shared", 5)):
        results = TransferStudy("rooms", steps=10, seeds=1, arms=[arm], threshold=threshold).run(tmp_path, **QUIET)
    assert [contrast.arm.details.threshold for contrast in results.contrasts] == [5, 5]


def test_a_changed_source_arm_refuses_the_arms_that_start_from_it(tmp_path):
    def study(rate):
        return TransferStudy(
            "rooms", steps=10, seeds=1, arms=["frozen"], rates={"shared": rate, "scratch": 1, "frozen": 1}
        )

    study(1e-3).run(tmp_path, **QUIET)
    with pytest.raises(InputError, match=r"frozen on rooms: it starts from shared, which changed"):
        study(1e-2).run(tmp_path, **QUIET)
    assert load_results(tmp_path).rates()["shared"] == 1e-3
    only_source = TransferStudy("rooms", steps=10, seeds=1, arms=["shared"], rates=1e-2)
    assert only_source.run(tmp_path, overwrite=True, **QUIET).rates().keys() == {"separate", "shared", "scratch"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tasks": []}, "no training tasks"),
        ({"tasks": ["Taxi-v4"]}, "one task has nothing to share"),
        (
            {"tasks": ["Taxi-v4", "FrozenLake-v1"], "held_out": {"other": "Taxi-v4"}},
            "'other' is also the training task 'Taxi-v4'",
        ),
        ({"tasks": ["Taxi-v4", "CartPole-v1"]}, "no optimum is known for 'CartPole-v1'"),
        ({"tasks": Forgetful()}, "'goal 1' is also the training task 'goal 1'"),
        ({"tasks": "rooms", "rates": {"sharde": 1e-3}}, "Did you mean 'shared'"),
        ({"tasks": "rooms", "agent": DQN(sharing="pooled")}, "sets sharing for each arm"),
        ({"tasks": "rooms", "arms": [Arm("shared", {"gamma": 0.5})]}, "'shared' is taken"),
        ({"tasks": "rooms", "arms": [Arm("new", source="experts")]}, "do not fit"),
        ({"tasks": "rooms", "arms": ["shared"], "contrasts": [("shared", "pooled")]}, "does not run"),
        ({"tasks": "rooms", "arms": [Arm("slow", {"learning_rate": 1e-6})], "rates": 0.1}, "would replace"),
        ({"tasks": "rooms", "sizes": [8]}, "in steps, not sizes"),
        ({"tasks": "rooms", "settings": {"balance": [1, 2]}}, "each of the 8 tasks"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        TransferStudy(**arguments, steps=10)
