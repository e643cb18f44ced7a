"""Homographies as users type them, and as `jaxfuse align` saves them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxfuse.errors import InputError, require

FORMAT, VERSION = "jaxfuse-alignment", 1
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MAX_BYTES = 2**20


def typed_numbers(text: str) -> list[str] | None:
    """Those of matrices as NumPy, MATLAB or Python print them. None for any other text."""
    bare = re.sub(r"(np\.)?array|,\s*dtype=\w+", "", text)
    numbers = re.findall(NUMBER, bare)
    is_plain = re.fullmatch(r"[][()\s,;'\"]*", re.sub(NUMBER, "", bare))
    return numbers if is_plain and numbers else None


def encode_alignment(
    homographies: Sequence[Any], sizes: Sequence[Sequence[int]], reference: int, confidence: float
) -> bytes:
    """`sizes` are each source's width and height, and `reference` is a source's number from 1."""
    stored = {"format": FORMAT, "version": VERSION, "align_to": reference, "sizes": sizes}
    stored |= {"homography": np.array(homographies).tolist(), "confidence": round(confidence, 4)}
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in stored.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def load_alignment(path: Path) -> dict[str, Any]:
    """The `input` settings that it stands for. A text file of nine numbers is one homography."""
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES).decode("utf-8-sig")
        if numbers := typed_numbers(text):
            return {"homography": numbers}
        stored = json.loads(text)
        require(stored["format"] == FORMAT, "")
        if (version := int(stored["version"])) == VERSION:
            return {key: stored[key] for key in ("homography", "sizes", "align_to")}
    except OSError as error:
        raise InputError(
            f"input.homography must be a 3×3 matrix or a saved alignment: {path}: {error.strerror}"
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a jaxfuse alignment") from error
    raise InputError(f"{path} has format version {version}: upgrade jaxfuse to read it")
