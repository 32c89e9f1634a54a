import numpy as np
import pandas as pd
import pytest
from doubles import QUIET, SMALL_DQN, scalars, weights

from agents.soft_dqn import SoftDQN
from rlsandbox import InputError, TransferStudy, load_results, load_trunk
from rlsandbox.agents import DQN
from rlsandbox.envs import GridWorld
from rlsandbox.envs.rooms import Rooms
from rlsandbox.studies.transfer.data_families import Digits, Teacher

TINY = {"steps": 160, "seeds": 2, "evaluations": 2}


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    return TransferStudy("rooms", **TINY).run(tmp_path_factory.mktemp("rooms"), **QUIET)


def test_sharing_reaches_the_threshold_sooner_on_rooms(tmp_path):
    results = TransferStudy("rooms", arms=["shared"], seeds=1, evaluations=16).run(tmp_path, **QUIET)
    assert results.transfer().loc[0, ["censored", "bound"]].tolist() == [0, "exact"]
    assert results.transfer().speedup[0] > 1.5


class ShortTeacher(Teacher):
    sizes = (64, 128)


@pytest.mark.parametrize(("relatedness", "helps"), [(1, True), (0, False)])
def test_sharing_helps_only_related_teachers(relatedness, helps, tmp_path):
    study = TransferStudy(ShortTeacher(relatedness), arms=["shared"], seeds=3, rates=0.01)
    assert (study.run(tmp_path, **QUIET).transfer().verdict[0] == "helped") == helps


def test_every_arm_runs_against_its_baseline_with_a_curve_for_each_task(rooms):
    table = pd.read_csv(rooms.folder / "transfer.csv")
    assert dict(zip(table.arm, table.baseline, strict=True)) == {
        "shared": "separate",
        "unrelated-shared": "unrelated-separate",
        **dict.fromkeys(["fine-tuned", "frozen", "unrelated-fine-tuned", "one-task-fine-tuned"], "scratch"),
    }
    assert {f"task/goal {number}" for number in range(1, 9)} <= scalars(rooms.folder / "rooms/separate/mean").keys()
    assert [chart.name for chart in rooms.charts()] == ["curves", "gain per task", "gradient cosine"]
    assert any("No run reached the threshold of 0.8" in sentence for sentence in rooms.verdict())
    assert any("1,280 steps" in sentence for sentence in rooms.verdict())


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
    moves, distance = np.array(env._moves), np.where(np.arange(49) == env.goal, 0, 99)
    for _ in range(49):
        distance = np.minimum(distance, 1 + distance[moves].min(axis=1))
    cells = np.sort([env.goal, *env._starts]).repeat(16)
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
        grids, agent=DQN(**SMALL_DQN, gamma=0.5), steps=600, seeds=1, rates=[1e-7, 1e-2], search_seeds=2
    )
    results = study.run(tmp_path, **QUIET)
    assert results.rates() == {"separate": 1e-2, "shared": 1e-2}
    assert results.summary()["mean"].tolist() == [1, 1]


def test_arms_that_a_launch_leaves_out_get_its_threshold(tmp_path):
    for arm, threshold in (("frozen", 0.5), ("shared", 5)):
        results = TransferStudy("rooms", steps=10, seeds=1, arms=[arm], threshold=threshold).run(tmp_path, **QUIET)
    assert [contrast.details.threshold for contrast in results.contrasts] == [5, 5]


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
        ({"tasks": "rooms", "rates": {"shared": 1e-3}}, "no rate for the arm 'separate'"),
        ({"tasks": "rooms", "settings": {"balance": [1, 2]}}, "each of the 8 tasks"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        TransferStudy(**arguments, steps=10)
