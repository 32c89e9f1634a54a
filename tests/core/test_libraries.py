"""Our dependencies are libraries wherever they lie, and the demo installs no more than those."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import stable_baselines3

from rlsandbox.core.definitions import is_library_module
from rlsandbox.core.sources_on_disk import home_of_dependency, is_library_file

ROOT = Path(__file__).parents[2]
STUDIES = """
import gymnasium, numpy, pandas, stable_baselines3
from rlsandbox import Comparison, Experiment
from rlsandbox.agents import SB3
from rlsandbox.core.fingerprints import fingerprint, user_modules
from rlsandbox.core.patches import find_patches

assert all("checkouts" in each.__file__ for each in (gymnasium, numpy, stable_baselines3))
table = pandas.DataFrame({"x": numpy.random.default_rng(0).normal(size=40), "y": ["low"] * 20 + ["high"] * 20})
quiet = {"progress": False, "report": False}
comparison = Comparison(table, "y", models=["cart"], folds=2, repeats=1).run("table", workers=1, **quiet)
experiment = Experiment("FrozenLake-v1", SB3("A2C"), steps=10, seeds=2, evaluations=1).run("lake", workers=2, **quiet)
assert not comparison.incomplete and experiment.summary().seeds.tolist() == [2]
assert find_patches() == user_modules(gymnasium.Env, numpy, stable_baselines3.A2C) == []
before = fingerprint(gymnasium.Env)
with open(gymnasium.spaces.box.__file__, "a") as file:
    file.write("EDITED = True")
print(fingerprint(gymnasium.Env) != before)
"""


def test_studies_run_with_libraries_on_pythonpath_and_an_edit_to_one_is_noticed(tmp_path):
    for module in (gymnasium, np, stable_baselines3):
        home = Path(module.__file__).parent
        for folder in filter(Path.exists, (home, home.with_suffix(".libs"))):
            shutil.copytree(folder, tmp_path / "checkouts" / folder.name, ignore=shutil.ignore_patterns("tests"))
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "checkouts"), str(ROOT)])}
    assert subprocess.check_output([sys.executable, "-c", STUDIES], env=variables, cwd=tmp_path, text=True) == "True\n"


def test_a_compiled_module_in_a_build_folder_is_its_librarys(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy._built", SimpleNamespace(__file__=str(tmp_path / "build/_built.so")))
    assert is_library_module("numpy._built")


def test_a_folder_that_only_has_a_librarys_name_is_the_users(tmp_path):
    assert not is_library_file(str(tmp_path / "gymnasium/my_env.py"))


def test_every_dependency_is_known_by_its_import_name():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, extra in project["optional-dependencies"].items() if name != "dev" for each in extra]
    declared = {re.match(r"[\w-]+", each)[0] for each in project["dependencies"] + extras}
    providers = importlib.metadata.packages_distributions()
    known = [each for name in providers if home_of_dependency(name) for each in providers[name]]
    assert declared - {each.lower().replace("_", "-") for each in known} == set()


@pytest.mark.skipif(not shutil.which("make"), reason="it needs make")
@pytest.mark.parametrize(("target", "installed"), [("demo", "."), ("test", '".[dev]"'), ("lint", '".[dev]"')])
def test_only_the_checks_install_the_extras(target, installed):
    commands = subprocess.check_output(["make", "--dry-run", "--always-make", target], cwd=ROOT, text=True)
    assert re.findall(r"--constraint constraints.txt --editable (.*)", commands) == [installed]
