import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from experiments import digits, pima
from rlsandbox import Comparison, Exploration, InputError, load_results
from rlsandbox.cli import main

ROWS = [f"{row % 2 * 9 + row / 100},{'red' if row else 'green'},{'High' if row % 2 else 'None'}" for row in range(30)]
CLEAN = "\n".join(["dose,colour,risk", *ROWS]) + "\n"
QUICK = ["--target", " RISK", "--model", "cart", "--folds", "3", "--repeats", "1"]


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, content, *words):
        (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        with pytest.raises(SystemExit) as ended:
            main([command, str(tmp_path / "table.csv"), "--out", str(tmp_path / "out"), "--workers", "1", *words])
        return ended.value.code, "".join(capsys.readouterr())

    return run


def test_none_stays_a_class_a_lone_category_is_predicted_and_trailing_separators_shift_nothing(run, tmp_path):
    code, printed = run("compare", "dose,colour,risk\n" + ",\n".join(ROWS) + ",\n", *QUICK)
    assert code == 0
    assert "Read 30 rows and 3 columns" in printed
    assert "classification of High (15), None (15)" in printed
    confusion = load_results(tmp_path / "out").confusion("cart")
    assert confusion.to_dict() == {"High": {"High": 15, "None": 0}, "None": {"High": 0, "None": 15}}
    assert (tmp_path / "out/report.html").read_text().count("<img") == 3


def test_the_same_table_saved_another_way_continues_the_same_folder_from_another_process(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(CLEAN)
    before = Comparison(path, "risk", models="cart", folds=3, repeats=1).run(tmp_path / "out", workers=1, report=False)
    path.write_bytes(("Größen\n\n" + CLEAN.replace(",", ";").replace(".", ",")).encode("cp1252"))
    command = [sys.executable, "-m", "rlsandbox", "compare", path, *QUICK, "--out", tmp_path / "out"]
    subprocess.run(command, check=True, capture_output=True)
    assert load_results(tmp_path / "out").scores().equals(before.scores())


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (CLEAN + "1,red,Rare\n2,red,Rare\n", ["--folds", "5"], "Class 'Rare' of 'risk' occurs in only 2 rows"),
        ("dose,colour,risk\n1,red,High\n2,High\n3,red,None\n", [], "line 3 has 2 cells"),
        (CLEAN, ["--kind", "risk=regression"], "Regression needs numbers"),
        (CLEAN, ["--no-header"], "No column ' RISK'"),
        (CLEAN, ["--models", "lda,svn"], "Did you mean 'svm'"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(run, tmp_path, content, words, message):
    code, printed = run("compare", content, *QUICK, *words)
    assert code == 2
    assert message in printed
    assert not (tmp_path / "out").exists()


def test_labels_stay_text(run, tmp_path):
    name = r"=<b>$\x$../y"
    content = CLEAN.replace("risk", name).replace("High", "$\\oops$\x1b[2J")
    code, printed = run("compare", content, "--target", name, *QUICK[2:])
    assert code == 0
    assert "\x1b[2J" not in printed
    assert "<b>" not in (tmp_path / "out/report.html").read_text()
    assert set(pd.read_csv(tmp_path / "out/comparison.csv")["target"]) == {f"'{name}"}


def test_serial_dates_are_left_out_unless_kept():
    table = pd.DataFrame({"visit date": [45000, 45007] * 5, "pay": [45000, 45007] * 5, "y": [0, 1] * 5})
    assert "1 numeric, 0 categorical.\nLeft out 'visit date'" in Comparison(table, "y").describe()
    assert "Left out" not in Comparison(table, "y", keep="visit date").describe()


def test_explore_gives_each_row_its_cluster(run, tmp_path):
    code, printed = run("explore", CLEAN, "--drop", "colour", "--max-clusters", "4")
    assert code == 0
    assert "2 clusters fit best, of 2 to 4" in printed
    rows = pd.read_csv(tmp_path / "out/clusters.csv")
    assert sorted(rows.groupby(rows["row"] % 2)["cluster"].mean()) == [0, 1]
    results = load_results(tmp_path / "out")
    assert results.summary().set_index("method").loc["pca", "explained_variance"] == pytest.approx(1)
    assert sorted(results.other_tables()[0].cells.iloc[2, 1:]) == ["High", "None"]
    assert (tmp_path / "out/report.html").read_text().count("<img") == 2
    with pytest.raises(InputError, match="data changed"):
        Exploration(tmp_path / "table.csv").run(tmp_path / "out", workers=1)


def test_the_pima_experiment_falls_back_on_openml(tmp_path, monkeypatch, capsys):
    frame = pd.DataFrame({"plas": np.linspace(70, 190, 40), "class": pd.Categorical(["neg"] * 20 + ["pos"] * 20)})
    monkeypatch.setattr(pima, "fetch_openml", lambda data_id, as_frame: {37: SimpleNamespace(frame=frame)}[data_id])
    monkeypatch.setattr(pima, "MODELS", ["lda"])
    pima.main(out=tmp_path, workers=1)
    assert "class (classification): lda has the highest accuracy" in capsys.readouterr().out
    assert (tmp_path / "pima.png").exists()


def test_the_digits_experiment_reads_ten_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(digits, "Comparison", lambda *table, **_: Comparison(*table, models="lda", folds=2, repeats=1))
    digits.main(tmp_path, workers=1)
    assert np.trace(load_results(tmp_path).confusion("lda")) > 0.9 * 1797
    assert (tmp_path / "digits.png").exists()
