"""Sound files, in one channel and in pieces, so that the end of a long one counts too."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from PIL import Image
from scipy import signal

from rlsandbox.core.errors import InputError
from rlsandbox.encoders.medium import FileMedium, Piece

MAX_SECONDS = 600
RATES = (1_000, 768_000)
PIECE_SECONDS = 10
SHORTEST_SECONDS = 0.1
"""A shorter sound is followed by silence, as a model needs a few frames."""
PREVIEW_SECONDS = 5
PLAIN_RATE = 16_000
BANDS, MOMENTS = 32, 16


class Sounds(FileMedium):
    kind = "sound"
    processor_class = "AutoFeatureExtractor"

    def raw(self, source: Path) -> np.ndarray:
        return np.asarray(np.mean([_spectrum(wave) for wave in read_sound(source, PLAIN_RATE)], axis=0))

    def pieces(self, sources: dict[str, Path], processor: Any, config: Any) -> Iterator[Piece]:
        rate = processor.sampling_rate
        for key, source in sources.items():
            for wave in (waves := list(read_sound(source, rate))):
                inputs = processor(wave, sampling_rate=rate, return_attention_mask=True, return_tensors="pt")
                mask = inputs.pop("attention_mask", None)  # Whisper fills every piece up to 30 s
                yield Piece(key, inputs, 1 / len(waves), filled=1.0 if mask is None else float(mask.float().mean()))

    def preview(self, source: Path) -> bytes:
        start = next(read_sound(source, PLAIN_RATE))[: PREVIEW_SECONDS * PLAIN_RATE]
        soundfile.write(file := io.BytesIO(), start.clip(-1, 1), PLAIN_RATE, format="MP3")
        return file.getvalue()


def read_sound(path: Path, rate: int) -> Iterator[np.ndarray]:
    """Equal pieces of at most PIECE_SECONDS, at this sample rate."""
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            seconds = file.frames / file.samplerate
            if not 0 < seconds <= MAX_SECONDS:
                raise InputError(f"it lasts {seconds:,.0f} s, and must last more than 0 and at most {MAX_SECONDS}")
            if not RATES[0] <= file.samplerate <= RATES[1]:
                raise InputError(f"its rate of {file.samplerate:,} Hz is outside {RATES[0]:,} to {RATES[1]:,}")
            frames = math.ceil(file.frames / math.ceil(seconds / PIECE_SECONDS))
            for block in file.blocks(frames, dtype="float32", always_2d=True):
                if not np.isfinite(block).all():
                    raise InputError("it holds NaN or infinity")
                wave = signal.resample_poly(block.mean(axis=1), rate, file.samplerate)
                yield np.pad(wave, (0, max(0, int(SHORTEST_SECONDS * rate) - len(wave))))
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise InputError(
            f"it is damaged, or no sound in WAV, FLAC, MP3, Ogg, AIFF, AU or CAF format ({cause})"
        ) from None


def _spectrum(wave: np.ndarray) -> np.ndarray:
    """A small picture of it: the log power in mel bands, at moments that are spread over its length."""
    hertz, _, power = signal.spectrogram(wave, PLAIN_RATE, "hann", nperseg=512, noverlap=352)
    mels = np.log1p(hertz / 700)
    starts = np.searchsorted(mels, np.linspace(0, mels[-1], BANDS, endpoint=False))
    picture = np.log10(np.add.reduceat(power, starts) + 1e-12)
    return np.asarray(Image.fromarray(picture).resize((MOMENTS, BANDS), Image.Resampling.BOX)).ravel()
