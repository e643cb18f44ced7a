"""`jaxfuse demo`: fuse and score a generated scene, and draw the result beside its sources."""

from pathlib import Path

import cv2
import numpy as np

from jaxfuse.commands.outputs import (
    check_outputs,
    print_choices,
    print_summary,
    save_dictionary_if_asked,
)
from jaxfuse.commands.score import format_scores
from jaxfuse.errors import InputError, require
from jaxfuse.images.arrays import Pixels
from jaxfuse.images.files import read_image
from jaxfuse.images.writing import check_format, write_image
from jaxfuse.metrics.registry import METRICS
from jaxfuse.pipeline.scoring import Scorer
from jaxfuse.pipeline.shots import Shot, aligned
from jaxfuse.pipeline.stages import facts_of, fuse_sources, prepare_shot
from jaxfuse.scene import generate_scene, thermal_camera
from jaxfuse.settings.fusion import Fusion

DEFAULT_OUTPUT = Path("jaxfuse-demo.png")
CAPTION_HEIGHT = 44
MARGIN = 6


def demo(output: Path | None, settings: Fusion) -> int:
    """Return the exit status."""
    output = output or DEFAULT_OUTPUT
    require(settings.output.depth == 8, "the demo's picture has 8 bits; leave out output.depth")
    check_format(output, 8)
    thermal, visible, _ = generate_scene()
    thermal = thermal_camera(thermal)
    margins = [
        ((whole - part) // 2,) * 2
        for whole, part in zip(visible.shape, thermal.shape, strict=False)
    ]
    framed = np.pad(thermal, margins, constant_values=255)
    given = np.hstack(
        [_panel(framed, "Thermal (synthetic, not aligned)"), _panel(visible, "Visible (synthetic)")]
    )
    check_outputs(None if _is_earlier_demo(output, given) else output, [], settings)

    print("Fusing a synthetic scene: both images are generated, not photographs.")
    shot = aligned(Shot([thermal, visible], ["thermal", "visible"], settings.input))
    sources = prepare_shot(shot, settings)
    print_choices(shot, sources, settings)
    fused = fuse_sources(sources, settings, progress=True)
    print_summary(facts_of(fused))
    picture, scorer = fused.picture, Scorer(thermal, visible, input=shot.input)
    require(np.shape(picture)[:2] == visible.shape[:2], "the demo keeps the photo's grid")
    shown = {"thermal": scorer.pictures[0], "visible": visible, settings.method.name: picture}
    print(format_scores({name: scorer.score(image) for name, image in shown.items()}))
    print("A source left unchanged can top qabf; target says whether the warm figures show.")
    if optimised := [key for key in settings.method.optimises if key in METRICS.usual]:
        print(f"{settings.method.name} optimises {', '.join(optimised)}, which favours it there.")
    write_image(output, np.hstack([given, _panel(picture, f"Fused ({settings.method.name})")]))
    save_dictionary_if_asked(fused.dictionary, settings)
    print(f"wrote {output}")
    return 0


def _panel(image: Pixels, caption: str) -> Pixels:
    rgb = image if image.ndim == 3 else np.dstack([image] * 3)
    panel = np.pad(rgb, ((CAPTION_HEIGHT, MARGIN), (MARGIN, MARGIN), (0, 0)), constant_values=255)
    origin = (MARGIN, CAPTION_HEIGHT - 12)
    cv2.putText(panel, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.9, (30, 30, 30), 1, cv2.LINE_AA)
    return panel


def _is_earlier_demo(path: Path, given: Pixels) -> bool:
    """Whether the file has this very photo's panel, and so can be made again at any time."""
    photo = slice(given.shape[1] // 2, given.shape[1])
    try:
        return path.is_file() and np.array_equal(read_image(path)[:, photo], given[:, photo])
    except InputError:
        return False
