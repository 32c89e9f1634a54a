import re
import runpy
import shlex
from pathlib import Path

import joblib
import numpy as np
import pytest
from doubles import QUIET
from typer.main import get_command

from envs.maximization_bias import MaximizationBias
from rlsandbox import Experiment
from rlsandbox.cli import app
from rlsandbox.studies import recording

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, in_tmp, caplog, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda **_: 1)  # workers take long to start, and have tests of their own
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        block = block.replace("seeds=30", "seeds=3").replace("steps=20_000, seeds=3", "steps=2_000, seeds=2")
        exec(compile(block, str(page), "exec"), namespace)
    assert not [record.message for record in caplog.records if record.levelname == "ERROR"]


def test_the_commands_shown_have_the_options_shown():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("rlsandbox ")]
    assert len(commands) > 5
    for name, *arguments in commands:
        assert get_command(app).commands[name].make_context(name, arguments).params


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower().replace("-", " ")


def test_maximization_bias_comes_out_as_in_the_textbook(tmp_path, monkeypatch):
    script = runpy.run_path(str(ROOT / "experiments/maximization_bias.py"))
    agents = {"single": script["Single"](), "double": script["Double"]()}
    monkeypatch.setattr(recording, "_LOG_POINTS", 1)  # only the episodes count here
    results = Experiment(MaximizationBias, agents, episodes=300, seeds=200, evaluations=0).run(tmp_path, **QUIET)
    assert set(results.summary().engine) == {"compiled"}  # even from the cache, though their module cannot be imported
    episodes = results.episodes()
    left = episodes.assign(left=episodes["length"] == 2).pivot_table("left", "episode", "agent")
    assert np.mean(left.single[15:25]) == pytest.approx(0.94, abs=0.06)
    assert left[270:].mean().to_dict() == pytest.approx({"single": 0.13, "double": 0.07}, abs=0.045)
