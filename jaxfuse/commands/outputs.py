"""What the commands check before they write, and say once they have."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxfuse.atomic import check_destination, identities
from jaxfuse.errors import FusionWarning, require
from jaxfuse.images.sources import Sources
from jaxfuse.pipeline import stages
from jaxfuse.pipeline.dictionaries import save_dictionary
from jaxfuse.pipeline.shots import Shot
from jaxfuse.settings.fusion import Fusion

UNDO_ALIGNMENT = "input.align=false turns this off"


def check_outputs(picture: Path | None, inputs: Sequence[Path], settings: Fusion) -> None:
    """Refuse, before any work, a picture or dictionary that cannot or must not be written."""
    outputs = [Path(path) for path in (picture, settings.dictionary.save) if path]
    require(
        len({os.path.realpath(path) for path in outputs}) == len(outputs),
        f"the picture and the dictionary cannot both be {picture}",
    )
    for path in outputs:
        check_destination(path, protected(inputs, settings), overwrite=settings.output.overwrite)


def protected(inputs: Sequence[Path], settings: Fusion) -> set[tuple[int, int]]:
    return identities([*inputs, *map(Path, filter(None, settings.get_model_paths()))])


def warn_of_repeats(pairs: Sequence[Sequence[Path]]) -> None:
    for paths in pairs:
        found = [path for path in paths if path.exists()]
        if len(identities(found)) < len(found):
            message = f"the same file is given twice among {', '.join(map(str, paths))}"
            warnings.warn(message, FusionWarning, stacklevel=2)
            return


def save_dictionary_if_asked(dictionary: Any, settings: Fusion) -> None:
    if settings.dictionary.save and dictionary is not None:
        save_dictionary(Path(settings.dictionary.save), dictionary)
        print(f"wrote {settings.dictionary.save}")


def print_summary(facts: Mapping[str, Any]) -> None:
    if summary := stages.summary(facts):
        print(summary)


def print_choices(shot: Shot, sources: Sources, settings: Fusion) -> None:
    """All that was decided from the files, and that a setting can decide otherwise."""
    for move in shot.moves():
        print(f"aligned: {move}; {UNDO_ALIGNMENT}")
    if sources.palette:
        print(f"{shot.names[0]}: palette {sources.palette}")
    for source, window in sources.stretched():
        print(f"{shot.names[source]}: window {window}")
    if settings.output.palette:
        low, _, _, high = sources.first_window()[:4]
        unit = f" {shot.unit}" if shot.unit else ", in the source's own values"
        print(f"{settings.output.palette} runs from {low:.6g} to {high:.6g}{unit}")
