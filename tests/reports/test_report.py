import csv
import html
import re

import pandas as pd
import pytest
from doubles import QUIET, Scripted
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlsandbox import Experiment, InputError, grid, load_results, play, train
from rlsandbox.agents import DQN, QLearning, RandomAgent, Sarsa
from rlsandbox.envs import GridWorld
from rlsandbox.reports import formatting

AWKWARD = ["<script>x</script>", "=1+1", r"_$\bad{$ 50% & #", "../x", "q", "Q", "[red]\x1b[2J"]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels") / "out"
    study = Experiment({"ALE/Pong-v5": "FrozenLake-v1"}, dict.fromkeys(AWKWARD, Sarsa()), steps=200, seeds=2)
    results = study.run(folder, **QUIET)
    results.report()
    return results


def test_labels_stay_text_in_every_format(awkward):
    folder = awkward.folder
    page = (folder / "report.html").read_text()
    assert "<script>" not in page + awkward._repr_html_()
    assert AWKWARD[0] in html.unescape(page)
    assert r"\_\$\textbackslash{}bad\{\$ 50\% \& \#" in (folder / "table.tex").read_text()
    assert r"\<script\>x\</script\>" in (folder / "table.md").read_text()
    with (folder / "summary.csv").open() as file:
        assert [row["agent"] for row in csv.DictReader(file)][:2] == [AWKWARD[0], "'=1+1"]
    assert r"[red]\x1b[2J" in str(awkward)
    assert len(awkward.plot().legends[0].get_texts()) == len(AWKWARD)
    assert load_results(folder).summary().agent.tolist() == AWKWARD


def test_labels_stay_inside_the_folder_and_apart(awkward):
    assert list(awkward.folder.parent.iterdir()) == [awkward.folder]
    assert len({path.name.lower() for path in (awkward.folder / "ALE_Pong-v5").iterdir()}) == len(AWKWARD)


def test_the_report_is_self_contained_and_says_when_agents_are_alike(awkward):
    page = (awkward.folder / "report.html").read_text()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "not distinguishable from" in page
    assert "bootstrap is rough" in page
    assert (awkward.folder / "figures/evaluation.pdf").read_bytes().startswith(b"%PDF")
    assert set(awkward.differences().verdict) == {"not distinguishable"}


@pytest.mark.parametrize("name", ["table.tex", "report.html", "figures/evaluation.pdf"])
def test_a_report_never_replaces_a_file_that_it_did_not_write(name, tmp_path):
    results = Experiment("Taxi-v4", "sarsa", steps=10, seeds=1).run(tmp_path / "run", **QUIET)
    (tmp_path / "figures").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        results.report(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_learner_beats_random_on_every_measure_and_keeps_its_colour(tmp_path):
    agents = {"random": RandomAgent(), **grid(QLearning(), gamma=[0.9, 0.99])}
    results = Experiment(["FrozenLake-v1", "Taxi-v4"], agents, steps=200_000, seeds=5, evaluations=2).run(
        tmp_path, **QUIET
    )
    assert set(results.differences().query("agent == 'random'").verdict) == {"differ"}
    assert results.improvement("random").probability.tolist() == [0, 0]
    assert results.aggregate().iqm.tolist() == pytest.approx([0, 1, 1], abs=0.1)
    charts = {chart.name: chart.figure for chart in results.charts()}
    panels = [axes for name in ("evaluation", "training") for axes in charts[name].axes]
    assert len({tuple(line.get_color() for line in axes.lines) for axes in panels}) == 1
    assert charts["sensitivity"].axes[0].lines[0].get_xdata().tolist() == [0.9, 0.99]


def test_several_folders_pool_equal_jobs_and_tell_others_apart(tmp_path):
    for name, agent, steps, seeds in (
        ("a", Sarsa(), 100, [0, 1]),
        ("b", Sarsa(), 100, [1, 2]),
        ("c", Sarsa(gamma=0.5), 100, 1),
        ("d", Sarsa(), 200, 1),
    ):
        Experiment({"lake": "FrozenLake-v1"}, agent, steps=steps, seeds=seeds).run(tmp_path / name, **QUIET)
    summary = load_results(*sorted(tmp_path.iterdir())).summary()
    assert summary[["env", "agent", "seeds"]].to_numpy().tolist() == [
        ["lake (100 steps)", "sarsa (a)", 3],
        ["lake (100 steps)", "sarsa (c)", 1],
        ["lake (200 steps)", "sarsa", 1],
    ]


def test_arrows_point_the_way_that_the_agent_goes(tmp_path):
    results = Experiment(GridWorld("S# .G"), "q-learning", steps=2000, seeds=1).run(tmp_path, **QUIET)
    (arrows,) = results.charts()[-1].figure.axes[0].collections
    assert (arrows.X.tolist(), arrows.Y.tolist()) == ([0, 0], [0, 1])
    assert (arrows.U.round().tolist(), arrows.V.round().tolist()) == ([0, 1], [1, 0])  # down, then right


def test_play_writes_a_gif_that_tensorboard_shows_beside_the_value_map(cli, in_tmp):
    cli("run --env CliffWalking-v1 --agent q-learning --steps 5e4 --seeds 1 --out out")
    run = in_tmp / "out/CliffWalking-v1/q-learning/seed-0"
    assert cli(f"play {run}")[0] == 0
    with Image.open(run / "play.gif") as gif:
        assert gif.n_frames == 14
    assert set(EventAccumulator(str(run)).Reload().Tags()["images"]) == {"policy/replay", "policy/values"}


def test_play_never_imports_what_a_file_names(cli):
    cli("run --env envs:DynaMaze-v0 --agent sarsa --steps 100 --seeds 1 --out out")
    code, _, err = cli("play out")
    assert (code, "--env module:Id-v0" in err) == (2, True)
    assert cli("play out --env envs:DynaMaze-v0")[0] == 0


def test_play_needs_an_env_that_renders(tmp_path):
    with pytest.raises(InputError, match="rgb_array"):
        play(train(DQN(), Scripted(), 10), Scripted(), tmp_path / "x.gif")


def test_numbers_keep_three_or_four_digits():
    values = [-13, 0.744190, 499.96, 12345.6, 0.00123, -0.0, float("nan")]
    assert list(map(formatting.number, values)) == ["-13.0", "0.744", "500.0", "12,346", "0.00123", "0", "-"]
    assert formatting.to_text(pd.DataFrame({"a": ["long"], "b": [1]})) == "a     b\n----  -\nlong  1"
