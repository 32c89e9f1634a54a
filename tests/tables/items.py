"""Files and tiny models for the tests of images, sounds and text. The models' weights are random."""

import numpy as np
import pandas as pd
import soundfile
import torch
import transformers
from PIL import Image

COLOURS = {"red": (200, 40, 40), "blue": (40, 40, 200)}
WORDS = {"food": "bread soup rice cheese apple", "travel": "train flight hotel ticket beach"}
FILLERS = "the a was we had our today with some and"
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}


def picture(colour, seed, size=(40, 24)):
    blots = np.random.default_rng(seed).integers(-30, 30, (3, 5, 3)) + COLOURS[colour]
    return Image.fromarray(blots.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def photos(root, name="{colour}/{number}.png", count=9):
    for number in range(count):
        for offset, colour in enumerate(COLOURS):
            (path := root / name.format(colour=colour, number=number)).parent.mkdir(parents=True, exist_ok=True)
            picture(colour, 2 * number + offset).save(path)
    return root


def tone(hertz, seconds=0.25, rate=16_000):
    times = np.arange(int(seconds * rate)) / rate
    return 0.5 * np.sin(2 * np.pi * hertz * times) * np.hanning(len(times))


def clips(root, count=24):
    """Low and high tones, by three speakers."""
    root.mkdir(exist_ok=True)
    rows = [(f"{n}.wav", "abc"[n % 3], ["low", "high"][n % 2], [200, 3_000][n % 2] + 3 * n) for n in range(count)]
    for name, *_, hertz in rows:
        soundfile.write(root / name, tone(hertz), 16_000)
    pd.DataFrame(rows, columns=["clip", "speaker", "pitch", "hertz"]).to_csv(root / "clips.csv", index=False)
    return root / "clips.csv"


def notes(count=40):
    rng, topics = np.random.default_rng(0), np.resize(list(WORDS), count)
    words = [
        [*rng.choice(WORDS[topic].split(), 4), *rng.choice(FILLERS.split(), 1 + n % 3)]
        for n, topic in enumerate(topics)
    ]
    return pd.DataFrame({"note": [" ".join(rng.permutation(own)) for own in words], "topic": topics})


def tokenizer():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join([*WORDS.values(), FILLERS]).split()]
    return transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})


def image_processor():
    return transformers.BitImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 16, "width": 16})


def tiny_model(kind):
    t, vision = transformers, {"image_size": 16, "patch_size": 8, **SMALL}
    match kind:
        case "image":
            return t.Dinov2Model(t.Dinov2Config(**vision)), image_processor()
        case "convolutions":
            return t.ResNetModel(
                t.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1])
            ), image_processor()
        case "clip":
            text = {"vocab_size": 32, "bos_token_id": 2, "eos_token_id": 3, **SMALL}
            return t.CLIPModel(t.CLIPConfig(vision_config=vision, text_config=text)), image_processor(), tokenizer()
        case "sound":
            config = t.Wav2Vec2Config(conv_dim=[16] * 2, conv_kernel=[20, 8], conv_stride=[10, 8], **SMALL)
            return t.Wav2Vec2Model(config), t.Wav2Vec2FeatureExtractor()
        case "whisper":
            sizes = {
                f"{part}_{name}": 2
                for part in ("encoder", "decoder")
                for name in ("layers", "attention_heads", "ffn_dim")
            }
            return t.WhisperModel(t.WhisperConfig(d_model=8, **sizes)), t.WhisperFeatureExtractor()
        case "text":
            return t.BertModel(t.BertConfig(vocab_size=32, max_position_embeddings=12, **SMALL)), tokenizer()


def save_tiny_model(kind, folder):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for part in tiny_model(kind):
            part.save_pretrained(folder)
    return folder
