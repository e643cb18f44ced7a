"""The commands of the pages on users' own files run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import tifffile

from jaxfuse.images.files import write_image
from jaxfuse.scene import generate_scene, thermal_camera
from tests.test_clips import write_clip
from tests.test_docs import ROOT
from tests.test_maps import write_map


def lay_out_files(data):
    thermal, photo, _ = generate_scene()
    narrow = thermal_camera(thermal)
    raw, small = narrow * np.uint16(2) + 6700, photo[200:296, 400:528].copy()
    heat, blurred = thermal[200:296, 400:528].copy(), cv2.GaussianBlur(small, (0, 0), 2)
    files = {"ir.tif": raw, "vis.jpg": photo, "night.tif": raw, "night.jpg": photo * 0}
    files |= {"ironbow.png": cv2.applyColorMap(narrow, cv2.COLORMAP_INFERNO)[..., ::-1]}
    for name, image in (("near", small), ("far", blurred)):
        files |= {f"{name}.jpg": image, f"stack/{name}.png": image, f"{name}.tif": image}
    for n in range(3):
        files |= {f"thermal/{n}.png": heat, f"visual/{n}.png": small}
        files |= {f"mixed/IR{n}.png": heat, f"mixed/VIS{n}.png": small}
        files |= {f"scenes/{n}/ir.png": heat, f"scenes/{n}/photo.jpg": small}
        files |= {f"flight/DJI_202501011216{n}8_000{n}_T.JPG": heat}
        files |= {f"flight/DJI_202501011216{n}9_000{n}_W.JPG": small}
    for name, image in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write_image(name, image)
    shutil.copy(data / "cameras/FLIR_B60.jpg", "FLIR.jpg")
    write_clip("ir.mp4", [heat] * 10)
    write_clip("vis.mp4", [small] * 10)
    tifffile.imwrite("ir-pages.tif", np.stack([heat] * 3), photometric="minisblack")
    write_map("thermal.tif", heat)
    write_map("rgb.tif", small)
    write_map("bands.tif", np.dstack([small, heat, heat]), photometric="minisblack")


def test_each_command_runs(command, data):
    lay_out_files(data)
    pages = (ROOT / f"docs/{name}.md" for name in ("your-images", "alignment", "files"))
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    lines = re.findall(r"^jaxfuse (.*)", "".join(re.findall(r"```sh(.*?)```", text, re.S)), re.M)
    assert len(lines) > 20
    for line in lines:
        outcome = command(*shlex.split(line))
        assert outcome.status == 0 and "warning" not in outcome.err, (line, outcome.err)
