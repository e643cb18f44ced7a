from pathlib import Path

import numpy as np
import pytest

from jaxfuse.cli import main
from jaxfuse.commands.demo import CAPTION_HEIGHT, MARGIN
from jaxfuse.images.files import read_image, write_image
from jaxfuse.scene import generate_scene


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_demo_shows_the_hidden_people_and_runs_twice(capsys):
    assert main(["demo"]) == main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert "synthetic" in printed and "qabf" in printed
    panels = np.hsplit(read_image("jaxfuse-demo.png"), 3)
    _, shown, fused = (panel[CAPTION_HEIGHT:-MARGIN, MARGIN:-MARGIN] for panel in panels)
    _, visible, targets = generate_scene()
    np.testing.assert_array_equal(shown, visible)
    for number in range(1, targets.max() + 1):
        assert fused[targets == number].mean() > visible[targets == number].mean() + 20


def test_an_unrelated_file_is_replaced_only_on_request(capsys):
    write_image("jaxfuse-demo.png", np.zeros((8, 8), np.uint8))
    before = Path("jaxfuse-demo.png").read_bytes()
    assert main(["demo", "method=average"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path("jaxfuse-demo.png").read_bytes() == before
    assert main(["demo", "method=average", "--overwrite"]) == 0
    assert read_image("jaxfuse-demo.png").shape[1] > 1900
