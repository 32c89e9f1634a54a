import base64
import functools
import io
import json
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from items import clips, notes, photos, picture
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import experiments.photos
from experiments import spoken_digits
from rlsandbox import (
    Comparison,
    Encoder,
    Exploration,
    InputError,
    MultiTaskNetwork,
    TableFamily,
    TransferStudy,
    load_results,
)
from rlsandbox.studies.exploration.methods import autoencoder_map, pca_map
from rlsandbox.tables.embedding import without_pretraining
from rlsandbox.tables.problem import make_problem
from rlsandbox.tables.table import read_table

FEW = {"folds": 3, "repeats": 1}
QUIET = {"workers": 1, "report": False, "progress": False}
QUICK = "--folds 3 --repeats 1 --workers 1 --out out"


def means(results, metric="accuracy"):
    return results.summary().query("metric == @metric").set_index("model")["mean"].to_dict()


def test_a_real_model_knows_words_that_it_was_never_shown(tmp_path):
    animals = "dog cat horse cow sheep goat lion tiger wolf bear rabbit deer fox monkey zebra"
    tools = "hammer wrench chisel drill pliers screwdriver spanner axe shovel saw crowbar clamp rake trowel mallet"
    rows = [
        (f"here is the {word}", kind) for kind, own in [("animal", animals), ("tool", tools)] for word in own.split()
    ]
    model = "sentence-transformers/all-MiniLM-L6-v2"
    results = Comparison(pd.DataFrame(rows, columns=["line", "kind"]), "kind", encoder=model, models=[], **FEW).run(
        tmp_path, **QUIET
    )
    assert means(results)["logistic-regression"] > 0.9 > 0.6 > means(results)["logistic-regression-tf-idf"]
    recorded = json.loads((tmp_path / "manifest.json").read_text())["details"]["encoders"]["line"]
    assert recorded["model"] == model
    assert re.fullmatch("[0-9a-f]{40}", recorded["revision"])


def test_a_folder_is_compared_with_its_pixels_and_a_mislabelled_photo_is_shown(cli, tiny, in_tmp):
    picture("blue", 99).save(photos(in_tmp / "photos") / "red" / "<b>.png")
    (in_tmp / "photos/blue").rename(in_tmp / os.fsdecode(b"photos/bl\xe5"))  # as an old archive unpacks
    line = f"compare photos --model lda {QUICK} --encoder {tiny('image')}"
    code, out, err = cli(line)
    assert code == 0
    assert "embedding image" in err
    assert "logistic-regression is not distinguishable from logistic-regression-raw-pixels" in out
    assert "embedding image" not in cli(line)[2]
    assert "encoder of image" in cli(line, "--layers", "0,last")[2]

    shutil.rmtree(in_tmp / "photos")
    (mistake,) = load_results("out").mistakes("lda").itertuples()
    assert (mistake.Index, mistake.true, mistake.predicted, mistake.image) == (19, "red", "bl\udce5", "red/<b>.png")
    page = load_results("out").report(for_papers=False).read_text()
    assert "red/&lt;b&gt;.png" in page
    (shown,) = re.findall(r'image/jpeg;base64,([^"]+)', page)
    assert np.mean(Image.open(io.BytesIO(base64.b64decode(shown))), axis=(0, 1)).argmax() == 2


def test_clips_take_groups_several_targets_and_missing_labels(tiny, tmp_path):
    frame = pd.read_csv(table := clips(tmp_path / "clips"))
    frame.assign(pitch=frame.pitch.mask(frame.index > 19), clip=".\\" + frame["clip"]).to_csv(table, index=False)
    options = {"models": ["self-training", "shared-network"], "network": MultiTaskNetwork(max_epochs=2), **FEW}
    study = Comparison(table, ["pitch", "hertz"], group="speaker", encoder=tiny("sound"), **options)
    results = study.run(tmp_path / "out", **QUIET)
    assert not results.failures
    assert min(means(results)[model] for model in ["self-training", "logistic-regression-raw-spectrum"]) > 0.9
    assert means(results, "r2")["linear-regression-raw-spectrum"] > 0.9
    assert results.mistakes("shared-network", "hertz")["error"].is_monotonic_decreasing
    ((shown,), _), *_ = results.galleries()[1].cards
    assert soundfile.info(io.BytesIO(shown.content)).duration == pytest.approx(0.25, abs=0.1)


def test_texts_take_tasks_other_columns_gaps_and_an_own_pipeline(tiny, tmp_path):
    frame = notes().assign(site=np.arange(40) // 20, age=np.arange(40) % 7)
    frame.loc[5, "note"] = None
    words = make_column_transformer((TfidfVectorizer(), "note"))
    options = {"models": ["ridge", "pooled-network"], "network": MultiTaskNetwork(max_epochs=2), **FEW}
    results = Comparison(frame, "topic", task="site", encoder={"NOTE": tiny("text")}, **options).run(tmp_path, **QUIET)
    assert not results.failures
    assert means(results)["ridge"] > 0.8
    assert results.gains()["baseline"].tolist() == ["logistic-regression-tf-idf", "separate-networks"]
    own = make_pipeline(words, LogisticRegression())
    study = Comparison(frame, "topic", encoder=tiny("text"), models=[], estimators={"own": own}, **FEW)
    assert means(study.run(tmp_path / "own", **QUIET))["own"] > 0.9


def test_exploring_shows_examples_of_each_cluster_and_does_not_use_the_classes(tiny, tmp_path):
    study = Exploration(photos(tmp_path / "photos"), encoder=tiny("image"), max_clusters=2)
    assert "0 categorical, 1 embedded" in study.describe()
    results = study.run(tmp_path / "out", **QUIET)
    shown = [{exhibit.name.split("/")[0] for (exhibit,), _ in gallery.cards} for gallery in results.galleries()]
    assert sorted(map(list, shown)) == [["blue"], ["red"]]
    assert [{name} for name in results.other_tables()[0].cells.iloc[1, 1:]] == shown
    assert "Judge by the examples" in results.findings()[0]
    assert results.clusters()["image"].iloc[0] == "blue/0.png"


def test_a_picture_that_is_there_twice_stays_in_one_fold_whatever_its_class_name_or_format(tmp_path):
    for number in range(9):
        Image.open(photos(tmp_path) / f"red/{number}.png").save(tmp_path / f"blue/{number} again.bmp")
    table = read_table(tmp_path)
    problem = make_problem(table, None, folds=3)
    folds = pd.DataFrame(problem.fold_of_row.T, table.frame.index)
    assert (
        folds.filter(like="again", axis=0).to_numpy().tolist() == folds.filter(like="red", axis=0).to_numpy().tolist()
    )
    assert "Copies: 9 rows" in problem.notes[0]


def test_a_text_that_is_there_twice_is_a_copy_and_a_stock_phrase_is_none():
    frame = notes(80).assign(age=np.arange(80) / 7)
    frame.loc[60:, "note"], frame.loc[1, "note"] = "nothing to add here", frame.note[0].upper()
    assert make_problem(read_table(frame), "topic").original.tolist() == [0, 0, *range(2, 80)]


def test_a_clip_that_several_tasks_share_is_never_both_trained_and_tested_on(tiny, tmp_path):
    frame = pd.read_csv(table := clips(tmp_path))
    pd.concat([frame, frame[8:].assign(speaker="d")]).to_csv(table, index=False)
    family = TableFamily(table, "pitch", "speaker", keep="hertz", encoder=tiny("sound"), held_out=1)
    sizes = set()
    for seed in range(4):
        tasks = [*family.tasks("training", seed), *family.tasks("held-out", seed)]
        assert not {hertz for task in tasks for hertz in task.x[:, 0]} & {
            hertz for task in tasks for hertz in task.test_x[:, 0]
        }
        sizes.add(tuple(len(task.x) for task in tasks))
    assert len(sizes) == 1


def test_an_embedding_varies_as_much_as_ten_columns_and_grey_pixels_count_once(tmp_path):
    for path in photos(tmp_path).rglob("*.png"):
        Image.open(path).convert("L").save(path)
    _, features = without_pretraining(make_problem(read_table(tmp_path), None).features)
    rows = features.encoder().fit_transform(features.frame)
    assert (rows.shape[1], rows.var(axis=0).sum()) == (32 * 32, pytest.approx(10, abs=0.01))


LAYOUTS = [
    "{colour}/{number}.PNG",
    "{colour}_{number}.jpg",
    "{colour}.{number}.jpeg",
    "{colour} ({number}).png",
    "{colour}_{number} copy.png",
]


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_folders_classes_come_from_its_subfolders_or_its_names(name, tmp_path):
    photos(tmp_path, name, count=2)
    for stray in [
        ".DS_Store",
        "Thumbs.db",
        "red/._0.png",
        "__MACOSX/red/0.png",
        "runs/a/manifest.json",
        "runs/a/figures/roc.png",
        "red_1.mat",
    ]:
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("x")
    (tmp_path / "red/loop").symlink_to(tmp_path)
    table = read_table(tmp_path)
    assert table.frame["class"].tolist() == ["blue", "blue", "red", "red"]
    assert table.notes == ("Skipped 1 file(s) that are no images, such as 'red_1.mat'.",)


def test_nested_folders_need_their_target_named_and_are_no_features(tmp_path):
    table = read_table(photos(tmp_path, "2024/{colour}/{number}.png"))
    with pytest.raises(InputError, match=r"folder_1 \(such as '2024'\), folder_2"):
        make_problem(table, None)
    assert list(make_problem(table, "folder_2").features.frame) == ["image"]


@pytest.mark.parametrize("name", ["train/{colour}/{number}.png", "train/{colour}.{number}.png"])
def test_train_and_test_folders_are_no_classes(name, tmp_path):
    table = read_table(photos(photos(tmp_path, name, count=1), "test/{number}.png", count=1))
    assert table.frame.fillna("-").to_numpy()[:, 1:].tolist() == [["test", "-"], ["train", "blue"], ["train", "red"]]


def test_paths_and_objects_are_never_taken_for_text():
    paths = [f"my data/the new set of {topic}/{number}.mp4" for number, topic in enumerate(notes().topic)]
    frame = notes().assign(path=paths, photo=[picture("red", seed) for seed in range(40)]).drop(columns="note")
    with pytest.raises(InputError, match=r"No column is left.*'path': it looks like an id.*'photo': it holds objects"):
        make_problem(read_table(frame), "topic")
    with pytest.raises(InputError, match="'path' holds paths, not text"):
        make_problem(read_table(frame), "topic", texts="path")


def test_set_phrases_are_a_category_beside_other_features_and_else_a_text():
    frame = pd.concat([notes()] * 3).assign(age=np.arange(120) / 7)
    assert make_problem(read_table(frame), "topic").features.categories == ["note"]
    assert make_problem(read_table(frame), "topic", drop="age").original.tolist() == list(range(40)) * 3


def test_a_text_that_only_one_class_has_is_a_likely_leak():
    frame = notes().assign(age=np.arange(40) / 7, note=lambda frame: frame.note.where(frame.topic == "food"))
    assert "Likely leak: 'note'" in make_problem(read_table(frame), "topic").notes[-1]


def test_two_encoders_are_reported_together_against_one_dummy(tiny, tmp_path):
    for layer in ("0", "last"):
        encoder = Encoder(tiny("text"), layer)
        Comparison(notes(), "topic", encoder=encoder, models=[], **FEW).run(tmp_path / layer, **QUIET)
    both = load_results(tmp_path / "0", tmp_path / "last")
    assert sorted(means(both)) == ["dummy", *(f"logistic-regression{end}" for end in [" (0)", " (last)", "-tf-idf"])]
    assert len(both.gains()) == 2


def test_the_autoencoder_keeps_as_much_of_a_wide_embedding_as_pca():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(60, 3)) @ rng.normal(size=(3, 1_536)) / 20).astype(np.float32)
    assert autoencoder_map(rows, 0).explained_variance > pca_map(rows, 0).explained_variance - 0.02


def test_text_files_and_files_without_a_class_are_rows(tmp_path):
    for name, content in {"NA_1.txt": "café".encode("cp1252"), "great_dane_2.txt": b"woof\n", "other.txt": b""}.items():
        (tmp_path / name).write_bytes(content)
    assert read_table(tmp_path).frame.fillna("-").to_numpy().tolist() == [
        ["café", "NA"],
        ["woof", "great_dane"],
        ["-", "-"],
    ]


def test_prose_is_embedded_and_names_answers_and_absent_files_are_not():
    frame = notes().assign(
        name=[f"van Dyke, Mr. John {number}" for number in range(40)],
        answer=["neither agree nor disagree", "agree to some extent", "do not agree", "agree"] * 10,
        ticked=[f"by post; by phone; {number % 13} other ways" for number in range(40)],
        banner=["a.png", "b.png"] * 20,
        source=[f"scan{number}.png" for number in range(40)],
    )
    features = make_problem(read_table(frame), "topic").features
    assert (list(features.items), features.categories) == (["note"], ["answer", "ticked", "banner"])
    assert "none of its files is there, such as scan0.png" in features.left_out["source"]
    assert list(make_problem(read_table(frame), "topic", texts="name", categories="note").features.items) == ["name"]
    assert list(make_problem(read_table(frame[["name", "topic"]]), "topic").features.items) == ["name"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "a/b", "drop": ["clip", "note"]}, "An encoder is set, but no feature holds"),
        ({"encoder": {"hertz": "a/b"}}, "'hertz' is no feature of images"),
        ({"encoder": "a/b"}, "One model cannot embed sound and text"),
        ({"encoder": {"clip": Encoder("a/b")}, "models": "lad"}, "Did you mean 'lda'"),
        ({"texts": "note", "categories": "note"}, "a text too"),
    ],
)
def test_a_slip_is_refused_before_anything_is_downloaded(options, message, tmp_path):
    table = clips(tmp_path)
    pd.read_csv(table).assign(note=notes(24).note).to_csv(table, index=False)
    with pytest.raises(InputError, match=message):
        Comparison(table, "pitch", **options)


def test_a_missing_file_stops_the_command_before_any_run(cli, in_tmp):
    (clips(in_tmp).parent / "7.wav").unlink()
    code, _, err = cli(f"compare clips.csv --target pitch {QUICK}")
    assert (code, (in_tmp / "out").exists()) == (2, False)
    assert "7.wav: there is no such file" in err


def test_the_photos_experiment_compares_and_clusters(tiny, tmp_path):
    experiments.photos.main(photos(tmp_path / "photos", "{colour}_{number}.jpg"), tiny("image"), tmp_path / "out", 1)
    assert means(load_results(tmp_path / "out/heads"))["knn"] == 1
    assert load_results(tmp_path / "out/clusters").summary()["k"][0] == 2


def test_the_spoken_digits_experiment_has_a_task_for_each_speaker(tiny, tmp_path, monkeypatch):
    for clip in pd.read_csv(clips(tmp_path)).itertuples():
        (tmp_path / clip.clip).rename(tmp_path / f"{clip.Index % 2}_{clip.speaker}_{clip.clip}")
    (tmp_path / "clips.csv").unlink()
    brief = {"arms": ["pooled"], "seeds": 2, "rates": 0.01, "settings": {"max_epochs": 2}}
    monkeypatch.setattr(spoken_digits, "TransferStudy", lambda family, **_: TransferStudy(family, **brief))
    monkeypatch.setattr(spoken_digits, "Comparison", functools.partial(Comparison, models=[], **FEW))
    spoken_digits.main(tmp_path, tiny("sound"), tmp_path / "out", 1)
    assert means(load_results(tmp_path / "out/voices"))["logistic-regression"] > 0.9
    details = load_results(tmp_path / "out/speakers").manifest.details
    assert "Tasks: 3 by 'speaker', with 8 to 8 rows (median 8)." in details["account"]
    assert details["encoders"]["clip"]["layers"] == ["mean"]
    other = TableFamily(spoken_digits.table_of(tmp_path), "digit", "speaker", encoder=Encoder(tiny("sound"), 0))
    with pytest.raises(InputError, match="encoder of clip"):
        TransferStudy(other, **brief).run(tmp_path / "out/speakers", accept_changes=True, **QUIET)
