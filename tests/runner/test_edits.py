"""A project's files are edited between launches, as a researcher would edit them."""

import contextlib
import importlib
import json
import shutil
import sqlite3
import sys
import textwrap

import pytest
from doubles import QUIET, contents

from rlsandbox import Experiment, InputError, load_results
from rlsandbox.core.randomness import Stream, derive_env_seed
from rlsandbox.envs import EnvSource
from rlsandbox.runner import changes, fingerprinting

# Every value here acts only from step 2,800 on, which is past the opening. So a fingerprint must lead to it.
PROJECT = {
    "config.py": "BONUS = 0.0",
    "shapes.py": "def gentle(value):\n    return value",
    "late.py": "import later\ndef bonus():\n    return later.BONUS",
    "later.py": "BONUS = 0.0",
    "site-packages/packaged/__init__.py": """
        from packaged import helper
        class Paying:
            def pay(self):
                return helper.PAY
        """,
    "site-packages/packaged/helper.py": "PAY = 0.0",
    "level.txt": "0.0",
    "lab.py": """
        import gymnasium, numpy as np, config, packaged, shapes
        from rlsandbox.agents import Sarsa

        NOISE = np.random.RandomState(1)

        class Walk(gymnasium.Env, packaged.Paying):
            observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)

            def __init__(self, level="level.txt"):
                self.config, self.level, self.steps = config, level, 0

            def reset(self, *, seed=None, options=None):
                super().reset(seed=seed)
                with open(self.level) as file:
                    self.prize = float(file.read())
                return 0, {}

            def step(self, action):
                'One stepp.'
                self.steps += 1
                reward = float(action)
                if self.steps > 2800:
                    import late
                    reward += self.config.BONUS + self.prize + self.pay() + late.bonus()
                return int(self.np_random.integers(4)), reward, self.steps % 100 == 0, False, {}

            def render(self):
                return "a walk"

        class Shaped(Sarsa):
            shape: str = "gentle"

            def next_value(self, state, action):
                value = self.q[state, action]
                if self.progress > 0.95:
                    return getattr(shapes, self.shape)(value) + NOISE.get_state()[1][0]
                return value
        """,
}


class Project:
    def __init__(self, root, monkeypatch):
        self.monkeypatch = monkeypatch
        for name, text in PROJECT.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(textwrap.dedent(text))
        self.open(root)

    def open(self, root):
        self.root = root
        self.monkeypatch.chdir(root)
        for path in (root, root / "site-packages"):
            self.monkeypatch.syspath_prepend(path)

    def forget(self):
        for name in ("lab", "config", "shapes", "late", "later", "packaged", "packaged.helper"):
            sys.modules.pop(name, None)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def run(self, seeds=1, out="out", more=(), **options):
        self.forget()
        lab = importlib.import_module("lab")
        env = EnvSource(lab.Walk, level=str(self.root / "level.txt"))
        study = Experiment(env, [lab.Shaped(), *more], steps=3000, seeds=seeds, evaluations=0, eval_episodes=1)
        return study.run(out, **QUIET | options)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    project = Project(tmp_path / "project", monkeypatch)
    yield project
    project.forget()


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("config.py", "0.0", "0.5", "the env changed"),
        ("shapes.py", "return value", "return value / 2", "the agent's code changed"),
        ("lab.py", "RandomState(1)", "RandomState(2)", "the agent's code changed"),
        ("later.py", "0.0", "0.5", "the env changed"),
        ("site-packages/packaged/helper.py", "0.0", "0.5", "the env changed"),
        ("level.txt", "0.0", "0.5", "level.txt changed"),
    ],
)
def test_an_edit_that_acts_late_is_refused_and_nothing_is_written(project, name, old, new, named):
    project.run()
    before = contents(project.root / "out")
    project.edit(name, old, new)
    with pytest.raises(InputError, match=rf"(?s){named}; seed 0 now differs.*label.*--overwrite.*--accept-changes"):
        project.run(seeds=2)
    assert contents(project.root / "out") == before


@pytest.mark.parametrize(
    ("old", "new", "is_rerun"),
    [
        ("stepp", "step", False),
        ("        'One stepp.'\n", "\n\n", False),
        ("reward", "pay", False),
        ("a walk", "a stroll", True),
        ('= "gentle"', '= "gentle"\n    unused: int = 3', True),
        ("    def next_", "    def metrics(self):\n        self.n = 1\n        return {'n': 1}\n    def next_", True),
    ],
)
def test_a_harmless_edit_continues_and_is_looked_into_once(project, repeats, old, new, is_rerun):
    project.run()
    before = contents(project.root / "out/Walk/Shaped/seed-0")
    project.edit("lab.py", old, new)
    project.run(seeds=2)
    results = project.run(seeds=2)
    assert repeats.count(True) == is_rerun
    assert [change.kind for change in results.series[0].group.changes] == ["harmless"] * is_rerun
    assert contents(project.root / "out/Walk/Shaped/seed-0") == before
    assert results.curves().equals(project.run(seeds=2, out="fresh").curves())


@pytest.mark.parametrize("faulty", range(3))
def test_a_mend_that_only_one_seed_meets_is_refused(project, faulty):
    project.edit("config.py", "BONUS = 0.0", f"BONUS = 0.0\nFAULTY = {derive_env_seed(faulty, Stream.TRAINING_ENV)}")
    project.edit("lab.py", "+ self.prize", "+ self.prize + 100 * (self.np_random_seed == self.config.FAULTY)")
    project.run(seeds=3)
    project.edit("config.py", "FAULTY = ", "FAULTY = -")
    with pytest.raises(InputError, match=f"the env changed; seed {faulty} now differs"):
        project.run(seeds=3)


def test_every_seed_is_rerun_after_an_edit_and_one_after_an_upgrade(project, repeats, monkeypatch):
    project.run(seeds=3)
    for version, edit, reruns in [(None, "a stroll", 3), ("2", None, 1), ("3", "a hike", 3)]:
        repeats.clear()
        if version:
            monkeypatch.setattr(fingerprinting, "own_source_digest", lambda version=version: version)
        if edit:
            project.edit("lab.py", 'return "a', f'return "{edit} or a')
        project.run(seeds=3)
        assert repeats.count(True) == reruns


def test_an_edit_that_would_take_long_to_clear_is_refused_at_once(project, repeats, monkeypatch):
    project.run(seeds=2)
    monkeypatch.setattr(changes, "_MOST_RERUN_SECONDS", 0.0)
    project.edit("lab.py", "a walk", "a stroll")
    with pytest.raises(InputError, match=r"(?s)a rerun of every stored seed.*label.*--overwrite.*--accept-changes"):
        project.run(seeds=2)
    assert "before a change were accepted" in str(project.run(seeds=2, accept_changes=True))
    assert not any(repeats)


@pytest.mark.parametrize("reading", ["os.environ.get('LAB_BONUS', 0)", "os.getenv(NAME) or 0"])
def test_a_variable_of_the_environment_that_the_code_names_is_a_change(project, repeats, monkeypatch, reading):
    project.edit("lab.py", "NOISE =", "import os\nNAME = 'LAB_BONUS'\nNOISE =")
    project.edit("lab.py", "+ self.prize", f"+ float({reading})")
    project.run()
    monkeypatch.setenv("UNNAMED", "1")
    project.run()
    assert not any(repeats)
    monkeypatch.setenv("LAB_BONUS", "0.5")
    with pytest.raises(InputError, match="the env changed; seed 0 now differs"):
        project.run()


@pytest.mark.parametrize(
    ("mode", "connection"),
    [
        ("delete", "sqlite3.connect('rows.db')"),
        ("wal", "sqlite3.connect('file:rows.db?mode=ro', uri=True)"),
        ("delete", "OPEN"),
    ],
)
def test_new_rows_in_a_database_are_a_change(project, mode, connection):
    project.edit("lab.py", "NOISE =", "import sqlite3\nOPEN = sqlite3.connect('rows.db')\nNOISE =")
    project.edit("lab.py", "float(file.read())", f"{connection}.execute('SELECT COUNT(*) FROM prizes').fetchone()[0]")
    with contextlib.closing(sqlite3.connect("rows.db", isolation_level=None)) as database:
        database.executescript(f"PRAGMA journal_mode={mode}; CREATE TABLE prizes (value)")
        project.run()
        database.execute("INSERT INTO prizes VALUES (1)")
        with pytest.raises(InputError, match="changed; seed 0 now differs"):
            project.run()


def test_a_moved_project_continues(project):
    project.run()
    project.open(shutil.move(project.root, project.root.with_name("moved")))
    assert project.run(seeds=2).summary().seeds.tolist() == [2]


def test_adding_seeds_and_agents_reruns_nothing(project, repeats):
    project.run()
    project.edit("lab.py", "class Shaped", "class Other(Sarsa):\n    pass\nclass Shaped")
    assert project.run(seeds=2, more=["q-learning"]).summary().seeds.tolist() == [2, 2]
    assert repeats == [False]


def test_one_agents_rerun_does_not_vouch_for_an_agent_that_was_left_out(project):
    project.run(more=["q-learning"])
    project.edit("lab.py", "a walk", "a stroll")
    assert project.run().summary().env.nunique() == 2
    assert project.run(more=["q-learning"]).summary().env.tolist() == ["Walk", "Walk"]


def test_an_agent_that_was_left_out_is_not_compared_after_a_real_one(project):
    project.run(more=["q-learning"])
    project.edit("level.txt", "0.0", "0.5")
    results = project.run(overwrite=True)
    assert results.summary().env.nunique() == 2
    assert "not compared" in str(results)


def test_a_study_that_is_run_again_in_a_notebook_sees_an_edit(project, monkeypatch):
    lab = importlib.import_module("lab")
    study = Experiment(lab.Walk, "sarsa", steps=3000, seeds=1, evaluations=0, eval_episodes=1)
    study.run("out", **QUIET)
    monkeypatch.setattr(lab.config, "BONUS", 0.5)
    with pytest.raises(InputError, match="the env changed"):
        study.run("out", **QUIET)


def test_the_seed_that_read_an_edited_file_is_the_one_that_is_rerun(project):
    project.edit(
        "lab.py", "open(self.level)", "open(f'{self.np_random_seed}.txt' if 2800 < self.steps < 3000 else self.level)"
    )
    for seed in range(3):
        (last := project.root / f"{derive_env_seed(seed, Stream.TRAINING_ENV)}.txt").write_text("0.0")
    project.run(seeds=3)
    last.write_text("0.5")
    with pytest.raises(InputError, match="seed 2 now differs"):
        project.run(seeds=3)


def test_a_file_that_a_cache_holds_counts_for_every_job(project):
    cached = "import functools\n@functools.cache\ndef prize(path):\n    return float(open(path).read())\nclass Walk"
    project.edit("lab.py", "class Walk", cached)
    project.edit("lab.py", "self.prize = float(file.read())", "pass")
    project.edit("lab.py", "with open(self.level) as file:", "if True:")
    project.edit("lab.py", "self.prize", "prize(self.level)")
    project.run(more=["q-learning"])
    project.edit("level.txt", "0.0", "0.5")
    with pytest.raises(InputError, match=r"(?s)Shaped on Walk: level.txt.*q-learning on Walk: level.txt"):
        project.run(more=["q-learning"])


def test_a_new_file_in_a_folder_that_is_listed_is_a_change(project):
    project.edit("lab.py", "self.prize +", "len(__import__('os').listdir('levels')) +")
    (project.root / "levels").mkdir()
    project.run()
    (project.root / "levels/new.txt").touch()
    with pytest.raises(InputError, match="levels changed"):
        project.run()


def test_a_metric_that_is_worked_out_differently_is_a_change(project):
    project.edit("lab.py", "    def next_", "    def metrics(self):\n        return {'x': 1}\n    def next_")
    project.run()
    project.edit("lab.py", "{'x': 1}", "{'x': 2}")
    with pytest.raises(InputError, match="train/x at step 0"):
        project.run()


def test_an_accepted_change_is_on_record_and_covers_no_later_one(project):
    project.run(seeds=2)
    before = contents(project.root / "out/Walk/Shaped/seed-0")
    project.edit("lab.py", "float(action)", "2.0 * action")
    project.run(seeds=2, accept_changes=True)
    results = project.run(seeds=3)
    assert contents(project.root / "out/Walk/Shaped/seed-0") == before
    assert (results.curves().eval_return > 100).tolist() == [False, False, True]  # an episode has 100 steps
    (change,) = json.loads((results.folder / "manifest.json").read_text())["groups"][0]["changes"]
    assert (change["kind"], change["seeds"]) == ("accepted", [0, 1])
    assert "before a change were accepted" in load_results("out").report(for_papers=False).read_text()
    assert project.run(seeds=3, out="out").succeeded
    project.edit("lab.py", "2.0 * action", "3.0 * action")
    with pytest.raises(InputError, match="seed 2 now differs"):
        project.run(seeds=3)
    assert project.run(seeds=2, overwrite=True).curves().equals(project.run(seeds=2, out="fresh").curves())


def test_an_edit_that_breaks_the_code_cannot_be_accepted(project):
    project.run()
    project.edit("shapes.py", "return value", "return valeu")
    with pytest.raises(InputError, match="now fails: NameError"):
        project.run(accept_changes=True)


def test_runs_that_all_failed_start_again_after_the_mend(project):
    project.edit("shapes.py", "return value", "return valeu")
    assert not project.run().succeeded
    project.edit("shapes.py", "valeu", "value")
    assert project.run().succeeded


def test_folders_pool_on_the_same_terms(project):
    project.run(seeds=[0], out="first")
    project.edit("lab.py", "stepp", "step")
    project.run(seeds=[1], out="docstring")
    project.edit("lab.py", "a walk", "a stroll")
    project.run(seeds=[0, 2], out="render")
    project.edit("level.txt", "0.0", "0.5")
    project.run(seeds=[0, 3], out="real")
    project.run(seeds=[4], out="unproven")
    assert load_results("first", "docstring", "render").summary().seeds.tolist() == [3]
    assert "seed 0 differs" in str(load_results("first", "real"))
    assert load_results("first", "real").summary().seeds.tolist() == [1, 2]
    assert load_results("render", "unproven").summary().seeds.tolist() == [2, 1]
    accepted = load_results("first", "unproven", accept_changes=True)
    assert (accepted.summary().seeds.tolist(), "a change was accepted" in str(accepted)) == ([2], True)
