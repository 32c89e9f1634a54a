"""Image files, as a viewer shows them."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from rlsandbox.core.errors import InputError
from rlsandbox.encoders.medium import FileMedium, Piece

MAX_PIXELS = 120_000_000
FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM"]
"""Told by a file's content. Pillow knows more, and starts other programs for some."""
RAW_SIZE = (32, 32)
PREVIEW_SIZE = (160, 160)


class Images(FileMedium):
    kind = "image"
    processor_class = "AutoImageProcessor"

    def raw(self, source: Path) -> np.ndarray:
        return np.asarray(read_image(source, RAW_SIZE).resize(RAW_SIZE, Image.Resampling.LANCZOS)).ravel()

    def pieces(self, sources: dict[str, Path], processor: Any, config: Any) -> Iterator[Piece]:
        # Most processors crop to the centre, and the label may depend on an edge. So the whole image is scaled.
        size = processor(Image.new("RGB", (256, 256)), return_tensors="pt")["pixel_values"].shape[:-3:-1]
        for key, source in sources.items():
            image = read_image(source, size).resize(size, Image.Resampling.BICUBIC)
            yield Piece(key, processor(image, do_resize=False, do_center_crop=False, return_tensors="pt"))

    def preview(self, source: Path) -> bytes:
        ImageOps.contain(read_image(source, PREVIEW_SIZE), PREVIEW_SIZE).save(file := io.BytesIO(), "JPEG", quality=85)
        return file.getvalue()


def read_image(path: Path, size: tuple[int, int]) -> Image.Image:
    """Upright, in RGB, and on white. A large JPEG is decoded only as finely as `size` needs."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            file.draft(None, (2 * max(size), 2 * max(size)))
            image = _in_8_bits(ImageOps.exif_transpose(file))
            if image.has_transparency_data:
                on_white, on_black = (
                    Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA"))
                    for ground in ("white", "black")
                )
                image = on_black if np.asarray(on_white).min() == 255 else on_white  # a white drawing would vanish
            return image.convert("RGB")
    except Image.DecompressionBombError:
        raise InputError(f"it has over {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(f"it is no image in {', '.join(FORMATS[:-1])} or {FORMATS[-1]} format") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"it is damaged ({error})") from error


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would turn every level above 255 white. Scans and microscopes often fill 12 of their 16 bits."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    levels -= min(0, levels.min())
    white = next(
        most for most in (1, 255, 4_095, 65_535, levels.max()) if levels.max() <= 1.25 * most
    )  # resampling overshoots
    return Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
