import json
import shutil
import sys
import threading

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
from huggingface_hub.errors import DryRunError
from items import notes, picture, tone
from PIL import Image
from safetensors.torch import load_file, save_file

from rlsandbox import Comparison, Encoder, InputError
from rlsandbox.encoders import images, sounds, trunk
from rlsandbox.encoders.hub import find_model
from rlsandbox.encoders.items import Items


@pytest.fixture
def embed(tmp_path):
    def embed(kind, cells, model, layers=None):
        return Items(kind, pd.Series(cells, name="item"), tmp_path).embedded(Encoder(model, layers)).vectors

    return embed


def plain(folder, **inputs):
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(folder)(**inputs, output_hidden_states=True)


def test_an_image_is_its_first_position_and_its_mean_in_the_middle_and_the_last_layer(embed, tiny, tmp_path):
    (image := picture("red", 0)).save(tmp_path / "a.png")
    processor = transformers.AutoImageProcessor.from_pretrained(tiny("image"))
    whole = processor(image, size={"height": 16, "width": 16}, return_tensors="pt")
    outputs = plain(tiny("image"), **whole)
    layers = outputs.hidden_states[1][0], outputs.last_hidden_state[0]
    expected = torch.cat([part for states in layers for part in (states[0], states.mean(0))])
    np.testing.assert_allclose(embed("image", ["a.png"], tiny("image"))[0], expected, atol=1e-5)


def test_a_sound_is_the_mean_of_all_layers_whatever_else_is_embedded(embed, tiny, tmp_path):
    waves = {"short.wav": tone(300, 0.2), "long.wav": tone(900, 0.5)}
    for name, wave in waves.items():
        soundfile.write(tmp_path / name, wave, 16_000, "FLOAT")
    for vector, wave in zip(embed("sound", list(waves), tiny("sound")), waves.values(), strict=True):
        inputs = transformers.Wav2Vec2FeatureExtractor()(wave, sampling_rate=16_000, return_tensors="pt")
        expected = torch.cat(plain(tiny("sound"), **inputs).hidden_states).mean((0, 1))
        np.testing.assert_allclose(vector, expected, atol=1e-4)


@pytest.mark.parametrize(("layers", "chosen"), [(None, [0, 1, 2]), ("last", [2]), (0, [0]), (-2, [1])])
def test_a_text_is_the_mean_of_its_tokens_in_the_chosen_layer(embed, tiny, layers, chosen):
    texts, tokenizer = list(notes(8).note), transformers.AutoTokenizer.from_pretrained(tiny("text"))
    for vector, text in zip(embed("text", texts, tiny("text"), layers), texts, strict=True):
        states = plain(tiny("text"), **tokenizer(text, return_tensors="pt")).hidden_states
        np.testing.assert_allclose(vector, torch.cat(states)[chosen].mean((0, 1)), atol=1e-5)


def test_the_end_of_a_long_item_counts(embed, tiny, tmp_path, monkeypatch):
    start, end = "bread " * 10, "train hotel"  # with its two marks, the start fills the model's 12 positions
    first, second, both = embed("text", [start, end, start + end], tiny("text"))
    np.testing.assert_allclose(both, (12 * first + 4 * second) / 16, atol=1e-5)
    monkeypatch.setattr(sounds, "PIECE_SECONDS", 0.25)
    for name, wave in {"a.wav": tone(300), "b.wav": tone(900), "ab.wav": np.r_[tone(300), tone(900)]}.items():
        soundfile.write(tmp_path / name, wave, 16_000)
    first, second, both = embed("sound", ["a.wav", "b.wav", "ab.wav"], tiny("sound"))
    np.testing.assert_allclose(both, (first + second) / 2, atol=1e-5)


def test_whispers_padding_is_left_out_of_the_mean(embed, tiny, tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(300, 1.5), 16_000, "FLOAT")
    inputs = transformers.WhisperFeatureExtractor()(tone(300, 1.5), sampling_rate=16_000, return_tensors="pt")
    frames = plain(tiny("whisper"), **inputs, decoder_input_ids=torch.tensor([[0]])).encoder_last_hidden_state[0]
    np.testing.assert_allclose(embed("sound", ["a.wav"], tiny("whisper"), "last")[0], frames[:75].mean(0), atol=1e-4)


def test_convolutions_and_either_half_of_clip_embed(embed, tiny, tmp_path):
    picture("red", 0).save(tmp_path / "a.png")
    assert embed("image", ["a.png"], tiny("convolutions")).shape == (1, 4 + 8)
    assert embed("image", ["a.png"], tiny("clip"), "last").shape == (1, 2 * 16)
    assert embed("text", ["rice"], tiny("clip")).shape == (1, 16)
    with pytest.raises(InputError, match="layers differ in shape"):
        embed("image", ["a.png"], tiny("convolutions"), "mean")


def rotated(image, path):
    (exif := Image.Exif())[0x0112] = 6
    image.rotate(90, expand=True).save(path, "PNG", exif=exif)


GREY = picture("red", 0).convert("L")
SAVED = {
    "grey": lambda path: GREY.save(path, "PNG"),
    "a palette": lambda path: GREY.convert("P").save(path, "GIF"),
    "CMYK": lambda path: GREY.convert("CMYK").save(path, "JPEG", quality=98),
    "opaque": lambda path: GREY.convert("RGBA").save(path, "WEBP", lossless=True),
    "black on nothing": lambda path: Image.merge("LA", [GREY.point(lambda _: 0), GREY.point(lambda v: 255 - v)]).save(
        path, "PNG"
    ),
    "rotated": lambda path: rotated(GREY, path),
    "16 bits": lambda path: Image.fromarray(np.asarray(GREY, np.uint16) * 257).save(path, "PNG"),
    "12 bits": lambda path: Image.fromarray(np.asarray(GREY, np.uint16) * 16).save(path, "TIFF"),
    "floats": lambda path: Image.fromarray(np.asarray(GREY, np.float32) / 255).save(path, "TIFF"),
}


@pytest.mark.parametrize("way", SAVED)
def test_an_image_is_read_as_it_looks_whatever_its_name(way, tmp_path):
    SAVED[way](tmp_path / "a.JPG")
    np.testing.assert_allclose(
        np.asarray(images.read_image(tmp_path / "a.JPG", (32, 32)), int), GREY.convert("RGB"), atol=2
    )


def test_a_white_drawing_and_floats_that_overshoot_stay_visible(tmp_path):
    Image.merge("LA", [GREY.point(lambda _: 255), GREY]).save(tmp_path / "a.png")
    np.testing.assert_allclose(images.read_image(tmp_path / "a.png", (32, 32)), GREY.convert("RGB"))
    Image.fromarray(np.float32([[0.2, 1.02]])).save(tmp_path / "a.tif")
    assert np.asarray(images.read_image(tmp_path / "a.tif", (32, 32)))[0, :, 0].tolist() == [51, 255]


@pytest.mark.parametrize(
    ("rate", "channels", "form"), [(8_000, 1, "WAV"), (44_100, 2, "FLAC"), (22_050, 6, "AIFF"), (96_000, 2, "WAV")]
)
def test_a_sound_is_read_as_it_sounds_at_any_rate(rate, channels, form, tmp_path):
    soundfile.write(tmp_path / "a.WAV", np.tile(tone(440, 1, rate)[:, None], channels), rate, format=form)
    (wave,) = sounds.read_sound(tmp_path / "a.WAV", 16_000)
    np.testing.assert_allclose(wave, tone(440, 1), atol=0.003)


def test_every_file_that_cannot_be_read_is_named_at_once(tmp_path, monkeypatch):
    picture("red", 0).save(tmp_path / "good.png")
    picture("red", 0, (60, 60)).save(tmp_path / "huge.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:200])
    (tmp_path / "page.jpg").write_text("<html>")
    monkeypatch.setattr(images, "MAX_PIXELS", 1_000)
    with pytest.raises(InputError, match="4 of the 5 files in 'photo'") as refusal:
        Items("image", pd.Series(["good.png", "gone.png", "cut.png", "page.jpg", "huge.png"], name="photo"), tmp_path)
    for line in [
        "gone.png: there is no such",
        "cut.png: it is damaged",
        "page.jpg: it is no image",
        "huge.png: it has over 1,000",
    ]:
        assert line in str(refusal.value)

    for name, wave in {"empty.wav": [], "long.wav": np.zeros(601_000), "nan.wav": [np.nan], "click.wav": [0.5]}.items():
        soundfile.write(tmp_path / name, wave, 1_000, "FLOAT")
    with pytest.raises(
        InputError, match=r"(?s)4 of the 5.*lasts 0 s.*lasts 601 s.*NaN.*page.jpg: it is damaged, or no sound"
    ):
        Items("sound", pd.Series(["empty.wav", "long.wav", "nan.wav", "click.wav", "page.jpg"]), tmp_path)


@pytest.fixture
def embedded(monkeypatch):
    """How many items each call has put through a model."""
    counts, real = [], trunk.embed
    monkeypatch.setattr(trunk, "embed", lambda sources, *rest: counts.append(len(sources)) or real(sources, *rest))
    return counts


def test_only_new_content_models_and_layers_are_embedded(embed, embedded, tiny, tmp_path):
    model = shutil.copytree(tiny("image"), tmp_path / "model")
    for seed, name in enumerate(["a.png", "b.png"]):
        picture("red", seed).save(tmp_path / name)
    before = embed("image", ["a.png", "b.png", "a.png"], model)
    (tmp_path / "a.png").rename(tmp_path / "c.png")
    assert np.array_equal(embed("image", ["b.png", "c.png"], tiny("image")), before[1:])
    assert embedded == [2]

    picture("blue", 0).save(tmp_path / "b.png")
    assert not np.array_equal(embed("image", ["c.png", "b.png"], model)[1], before[1])
    embed("image", ["c.png"], model, "last")
    weights = load_file(model / "model.safetensors")
    save_file({name: 2 * each for name, each in weights.items()}, model / "model.safetensors")
    assert not np.array_equal(embed("image", ["c.png"], model)[0], before[0])
    assert embedded == [2, 1, 1, 1]


def test_an_interruption_loses_no_vector_and_a_damaged_cache_stops_nothing(embed, embedded, tiny, empty_cache, caplog):
    texts, threads = list(notes(10).note), torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        steps = iter([False, False, True])
        patch.setattr("rlsandbox.core.progress.Bar.step", lambda _: next(steps) and sys.exit())
        with pytest.raises(SystemExit):
            embed("text", texts, tiny("text"))
    assert torch.get_num_threads() == threads
    vectors = embed("text", texts, tiny("text"))
    next(empty_cache.rglob("*.sqlite")).write_text("damaged" * 100)
    np.testing.assert_allclose(embed("text", texts, tiny("text")), vectors, atol=1e-5)
    assert embedded == [10, 7, 10]
    assert "without the cache" in caplog.text


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def configured(**changes):
    def change(folder):
        (folder / "own.py").write_text("import pathlib; pathlib.Path('ran').touch()")
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pickled, "no plain model.safetensors"),
        (configured(transformers_weights="adapter_model.bin"), "no plain model.safetensors"),
        (configured(model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"}), "code of its own"),
        (configured(num_hidden_layers=3), "lack some of its weights"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "no vocabulary"),
        (lambda folder: (folder / "config.json").unlink(), "is no model"),
        (shutil.rmtree, "neither a folder nor a name"),
    ],
)
def test_a_model_that_is_unsafe_or_not_whole_is_refused(embed, tiny, in_tmp, change, message):
    change(model := shutil.copytree(tiny("text"), in_tmp / "model"))
    with pytest.raises(InputError, match=message):
        embed("text", ["rice"], model)
    assert not (in_tmp / "ran").exists()


def test_a_wrong_kind_of_model_or_layer_is_named(embed, tiny):
    with pytest.raises(InputError, match="cannot embed texts"):
        embed("text", ["rice"], tiny("image"))
    with pytest.raises(InputError, match=r"no layer 3\. Choose from 0 to 2"):
        embed("text", ["rice"], tiny("text"), 3)
    assert not [
        thread for thread in threading.enumerate() if "embedding" in thread.name
    ]  # one would abort Python's exit
    with pytest.raises(InputError, match="not 'first'"):
        Encoder(layers="-1, first")


def test_a_model_that_cannot_be_had_gets_one_message(monkeypatch):
    def offline(**how):
        raise DryRunError("no connection") if how.get("dry_run") else FileNotFoundError()

    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    with pytest.raises(InputError, match=r"Cannot get the encoder 'some/model'.*no connection.*give its folder"):
        find_model("some/model")


def test_a_missing_extra_gets_one_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"'note', unless you drop it, needs the 'encoders' extra.*pip install"):
        Comparison(notes(), "topic")
