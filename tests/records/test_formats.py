"""Folders that rlsandbox 0.1.0 wrote, in format 1. Beside each, a JSON file holds what that release showed of it."""

import io
import json
import shutil
from pathlib import Path

import gymnasium
import pandas as pd
import pytest
from doubles import QUIET, contents

from rlsandbox import Experiment, InputError, load_agent, load_results, train
from rlsandbox.records.archive import FORMAT_VERSION
from rlsandbox.records.manifest import Manifest

FIXTURES = Path(__file__).parents[1] / "fixtures"
STUDIES = FIXTURES / "format-1-studies"
NAMES = ["comparison", "exploration", "grid", "transfer-envs", "transfer-supervised", "tuning"]


@pytest.fixture(params=NAMES)
def old(request, tmp_path):
    return shutil.copytree(STUDIES / request.param, tmp_path / request.param)


def shown(results):
    tables = [results.main_table(), *results.other_tables()]
    return {
        "title": results.title(),
        "verdict": results.verdict(),
        "tables": [[table.heading, table.caption, table.cells.to_csv(index=False)] for table in tables],
        "charts": [[chart.name, chart.caption] for chart in results.charts()],
    }


def blaming_the_folds(line):
    """The comparison has two folds, and its verdict now says that they are too few."""
    dummy = "0.458" if line.startswith("sign") else "1.02"
    return line.replace(
        "No model clearly beats the dummy, which ignores the features, so none is recommended.",
        f"2 folds are too few to tell whether that beats the dummy's {dummy}, so no model is recommended. "
        "Use more folds or repeats.",
    )


def edit_manifest(folder, edit):
    content = json.loads((folder / "manifest.json").read_text())
    edit(content)
    (folder / "manifest.json").write_text(json.dumps(content))


def add_q_learning(folder):
    return Experiment("FrozenLake-v1", "q-learning", steps=400, evaluations=2, seeds=2).run(folder, **QUIET)


def test_it_shows_what_the_release_showed(old):
    results, released = load_results(old), json.loads((STUDIES / f"{old.name}.json").read_text())
    assert not results.incomplete
    if results.study == "transfer":  # its verdict has another rule
        assert results.title() == released["title"]
        assert [chart.name for chart in results.charts()] == [name for name, _ in released["charts"]]
    else:
        released["verdict"] = list(map(blaming_the_folds, released["verdict"]))
        assert shown(results) == released


def test_it_gives_the_csv_files_that_the_release_wrote(old):
    released = {path.name: path.read_text() for path in old.glob("*.csv")}
    for name in released:
        (old / name).unlink()
    load_results(old).write_csv_files()
    written = {path.name: path.read_text() for path in old.glob("*.csv")}
    if "transfer.csv" in released:
        before, now = (pd.read_csv(io.StringIO(files.pop("transfer.csv"))) for files in (released, written))
        judged_anew = ["verdict", "speedup", "ci_low", "ci_high", "bound"]
        pd.testing.assert_frame_equal(
            now.head(len(before))[before.columns.drop(judged_anew)], before.drop(columns=judged_anew)
        )
    assert written == released


def test_it_reports_and_its_manifest_stays_as_it_was(old):
    results = load_results(old)
    assert results.title() in results.report(for_papers=False).read_text()
    assert (old / "manifest.json").read_bytes() == (STUDIES / old.name / "manifest.json").read_bytes()


def test_a_migrated_manifest_is_the_same_once_written(old):
    migrated = Manifest.read(old)
    migrated.write(old)
    assert Manifest.read(old) == migrated


def test_searches_and_sources_survive():
    manifest = Manifest.read(STUDIES / "transfer-supervised")
    assert {group.problem for group in manifest.groups if group.search} == {"teacher rate search"}
    tuned = manifest.find("teacher", "fine-tuned")
    assert (tuned.starts_from, tuned.unit, tuned.protocol.budget) == (("teacher", "shared"), "sample", "16 samples")


def test_a_new_agent_joins_an_old_folder(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")
    before = load_results(folder).curves().drop(columns="env")
    after = add_q_learning(folder).curves().drop(columns="env")
    assert after.agent.unique().tolist() == ["sarsa", "dqn", "q-learning"]
    pd.testing.assert_frame_equal(after.query("agent != 'q-learning'"), before)
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == FORMAT_VERSION


def test_an_old_job_is_rerun_to_see_whether_it_may_continue(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")
    study, before = Experiment("FrozenLake-v1", "sarsa", steps=400, evaluations=2, seeds=3), contents(folder)
    with pytest.raises(InputError, match=r"seed \d now differs"):  # its env had another seed
        study.run(folder, **QUIET)
    assert contents(folder) == before
    assert study.run(folder, overwrite=True, **QUIET).summary().seeds.tolist() == [3, 2]
    (aside,) = (folder / "replaced").iterdir()
    assert load_results(aside).curves().equals(load_results(FIXTURES / "format-1").curves().query("agent == 'sarsa'"))


@pytest.mark.skipif(gymnasium.__version__ != "1.4.0", reason="with other code, FrozenLake counts as another env")
def test_a_new_agent_is_compared_with_the_old_ones(tmp_path):
    results = add_q_learning(shutil.copytree(FIXTURES / "format-1", tmp_path / "old"))
    assert results.differences().env.tolist() == ["FrozenLake-v1"] * 3


@pytest.mark.parametrize(
    "edit",
    [
        lambda content: content["groups"][0].update(notes=None),
        lambda content: content["groups"][0]["notes"].pop("protocol"),
        lambda content: content["notes"].pop("searched"),
    ],
)
def test_damage_is_named(edit, tmp_path):
    folder = shutil.copytree(STUDIES / "tuning", tmp_path / "old")
    edit_manifest(folder, edit)
    with pytest.raises(InputError, match=r"manifest\.json is damaged"):
        load_results(folder).verdict()


@pytest.mark.parametrize("study", ["later", "loading", "__pycache__", "..cli", "tuning.study", "os", ""])
def test_a_manifest_can_name_only_a_studys_folder(study, tmp_path):
    folder = shutil.copytree(STUDIES / "tuning", tmp_path / "old")
    edit_manifest(folder, lambda content: content.update(study=study))
    with pytest.raises(InputError, match="does not know"):
        load_results(folder)


@pytest.mark.parametrize(("name", "tasks"), [("plain", 1), ("frozen", 1), ("balanced", 2)])
def test_a_released_dqn_goes_on_with_its_optimizer_and_its_clock(name, tasks):
    old = load_agent(FIXTURES / f"format-1-agents/{name}.safetensors")
    assert (old.steps, old.updates) == (40, 5)
    new = train(old, ["CartPole-v1"] * tasks, 40)
    assert (new.steps, new.updates) == (80, 10)
    for before, parameter in zip(old.learner.parameters, new.learner.parameters, strict=True):
        moments = new.learner.optimizer.state.get(parameter)
        if name == "frozen" and any(parameter is each for each in new.network.trunk.parameters()):
            assert (moments, parameter.tolist()) == (None, before.tolist())
        else:
            assert (moments["step"], moments["exp_avg"].shape) == (10, parameter.shape)


def test_a_released_table_counts_its_backups_anew():
    assert train(load_agent(FIXTURES / "format-1-agents/table.safetensors"), "FrozenLake-v1", 7).backups == 7
