"""A pretrained model, which turns items into vectors. Importing this imports torch and transformers."""

import contextlib
import itertools
import math
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np
import torch
import transformers

from rlsandbox.core.errors import InputError
from rlsandbox.core.randomness import repeatable
from rlsandbox.encoders.cache import Keep
from rlsandbox.encoders.hub import ModelFiles
from rlsandbox.encoders.kinds import Layer
from rlsandbox.encoders.medium import Medium, Piece

Embedded = list[tuple[Piece, np.ndarray]]
_TOWERS = {"image": "vision_model", "sound": "audio_model", "text": "text_model"}
"""Of a model for several kinds, such as CLIP."""
_BATCH_NUMBERS = 256
"""So many numbers of input keep a core busy: the tokens of a few short texts, or any one image or sound."""


def embed(sources: dict[str, Any], medium: Medium[Any], files: ModelFiles, layers: Sequence[Layer], keep: Keep) -> None:
    """Hands on a vector for each source: the mean over its pieces.

    Each core takes a batch of its own, so a vector does not depend on the number of cores.
    """
    try:
        with _quietly(), repeatable(0), contextlib.ExitStack() as stack:
            trunk = _Trunk(medium, files, layers)
            stack.enter_context(torch.nn.utils.parametrize.cached())  # not before the weights are loaded
            if medium.kind == "sound":  # oneDNN would keep a plan for every length, hundreds of MB in all
                stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
            threads = stack.enter_context(
                ThreadPoolExecutor(joblib.cpu_count(), "embedding", initializer=torch.set_num_threads, initargs=(1,))
            )
            batches = _batches(medium.pieces(sources, trunk.processor, trunk.model.config))
            _keep_means(_few_ahead(threads.submit(trunk.embed, batch) for batch in batches), keep)
    except Exception as error:  # each of transformers' hundreds of models has its own ways to fail
        raise InputError(f"The encoder {files.name!r} cannot embed {medium.kind}s: {_cause(error)}.") from error


def _few_ahead(futures: Iterator[Future[Embedded]]) -> Iterator[tuple[Piece, np.ndarray]]:
    """Enough to keep the cores busy. Executor.map would read every file first."""
    waiting = deque(itertools.islice(futures, 2 * joblib.cpu_count()))
    while waiting:
        yield from waiting.popleft().result()
        waiting.extend(itertools.islice(futures, 1))


def _keep_means(pieces: Iterable[tuple[Piece, np.ndarray]], keep: Keep) -> None:
    sums: dict[str, tuple[float, np.ndarray]] = {}
    for piece, vector in pieces:
        share, total = sums.pop(piece.key, (0.0, np.zeros(len(vector))))
        sums[piece.key] = share + piece.share, total + piece.share * vector
        if math.isclose(share + piece.share, 1):
            keep(piece.key, sums.pop(piece.key)[1])


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Of pieces of one size. Padding takes time, and with models such as wav2vec 2.0 it changes the result."""
    waiting: dict[int, list[Piece]] = {}
    for piece in pieces:
        size = sum(tensor.numel() for tensor in piece.inputs.values())
        waiting.setdefault(size, []).append(piece)
        if size * len(waiting[size]) >= _BATCH_NUMBERS:
            yield waiting.pop(size)
    yield from waiting.values()


class _Trunk:
    def __init__(self, medium: Medium[Any], files: ModelFiles, layers: Sequence[Layer]) -> None:
        self._kind, self._layers = medium.kind, layers
        safely: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        model, loading = transformers.AutoModel.from_pretrained(
            files.folder,
            use_safetensors=True,
            dtype=torch.float32,
            attn_implementation=None,  # a config could name code on the Hub for these two
            experts_implementation=None,
            output_loading_info=True,
            **safely,
        )
        # transformers draws missing weights at random. As NaN they show, but only if they are used.
        for name in loading["missing_keys"]:
            if (weights := model.state_dict()[name]).is_floating_point():
                weights.fill_(math.nan)
        has_decoder = model.config.is_encoder_decoder
        self.model = model.get_encoder() if has_decoder else getattr(model, _TOWERS[medium.kind], model)
        self.processor = getattr(transformers, medium.processor_class).from_pretrained(files.folder, **safely)

    def embed(self, batch: list[Piece]) -> Embedded:
        inputs = {name: torch.cat([piece.inputs[name] for piece in batch]) for name in batch[0].inputs}
        if self.model.main_input_name not in inputs:
            raise InputError(f"it takes {self.model.main_input_name}. Choose a model for this kind")
        with torch.inference_mode():
            outputs = self.model(**inputs, output_hidden_states=True)
        layers = [_layer(outputs, layer) for layer in self._layers]
        vectors = [
            torch.cat([self._pooled(each[row], piece.filled) for each in layers]) for row, piece in enumerate(batch)
        ]
        if not all(vector.isfinite().all() for vector in vectors):
            raise InputError("its files lack some of its weights, or it gives NaN. Choose another")
        return [(piece, vector.numpy()) for piece, vector in zip(batch, vectors, strict=True)]

    def _pooled(self, states: torch.Tensor, filled: float) -> torch.Tensor:
        if states.ndim == 3:  # a convolution's channels, rows and columns
            return states.mean(dim=(1, 2))
        mean = states[: max(1, round(filled * len(states)))].mean(dim=0)
        # A vision transformer is trained to sum the image up in its first position.
        return torch.cat([states[0], mean]) if self._kind == "image" else mean


def _layer(outputs: Any, layer: Layer) -> torch.Tensor:
    every = outputs.hidden_states
    if layer == "mean":
        if len({states.shape for states in every}) > 1:
            raise InputError("its layers differ in shape, so they have no mean. Choose layers such as 'last'")
        return torch.stack(every).mean(dim=0)
    if isinstance(layer, int) and not -len(every) <= layer < len(every):
        raise InputError(f"it has no layer {layer}. Choose from 0 to {len(every) - 1}")
    chosen: torch.Tensor = (
        outputs.last_hidden_state if layer == "last" else every[len(every) // 2 if layer == "middle" else layer]
    )
    return chosen


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if "trust_remote_code" in str(error):
        return "it needs code of its own, which is never run. Choose a model that transformers has built in"
    first_sentence = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
    return f"transformers says {first_sentence[:200]!r}. Choose a model for this kind, saved with its processor"


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Loading reports the head that is not used."""
    logging = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
