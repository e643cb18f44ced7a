"""Every Python snippet in the docs runs. Those of a page run in order, and share their names."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from jaxfuse.scene import generate_scene

ROOT = Path(__file__).parents[1]


def snippets(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


PAGES = [page.relative_to(ROOT) for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]


# That page's snippets are files of the package, which test_layout.py adds to a copy of it.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if snippets(p) and p.stem != "architecture"], ids=str
)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ir, vis = (image[232:296, 420:500].copy() for image in generate_scene()[:2])
    names = {"ir": ir, "vis": vis, "fused": vis // 2, "other": ir}
    for code in snippets(page):
        exec(compile(code, str(page), "exec"), names)


def test_importing_changes_nothing_for_other_libraries():
    script = (
        "import logging, PIL.Image as pillow; limit = pillow.MAX_IMAGE_PIXELS;"
        "import jaxfuse.images.files, jaxfuse.api;"
        "assert pillow.MAX_IMAGE_PIXELS == limit and not logging.getLogger('tifffile').handlers"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
