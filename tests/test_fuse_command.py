import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import jaxfuse
from jaxfuse.cli import main
from jaxfuse.images.files import read_image, write_image
from jaxfuse.pipeline import pictures, stages

random = np.random.default_rng(0)
SCENE = ndimage.gaussian_filter(random.random((48, 64)), 2)
SCENE = (SCENE - SCENE.min()) / np.ptp(SCENE)
GREY = np.rint(SCENE * 255).astype(np.uint8)
RAW = np.rint(6800 + 300 * SCENE).astype(np.uint16)
RGB = random.integers(60, 200, (48, 64, 3), np.uint8)
SMALL_DICTIONARY = "method=l2 dictionary.atoms=32 dictionary.batches=3"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("a.png", GREY)
    write_image("b.png", RGB)
    write_frames([np.roll(GREY, 5 * n, axis=1) for n in range(4)])


def write_frames(frames):
    for folder in ("ir", "vis"):
        Path(folder).mkdir(exist_ok=True)
    for number, frame in enumerate(frames):
        write_image(f"ir/{number}i.png", frame)
        write_image(f"vis/{number}v.bmp", GREY[::-1])


def fuse(arguments):
    words = arguments.split()
    return main(["fuse", *words, *([] if "method=" in arguments else ["method=average"])])


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def frames(folder="out"):
    return np.array([read_image(path) for path in sorted(Path(folder).glob("*.png"))], float)


@pytest.mark.parametrize(("depth", "white"), [(8, 255), (16, 65535), ("float", 1)])
def test_the_file_is_what_python_returns(depth, white):
    odd = Path("é 图, [1] (x=y)'.jpg")
    Path("a.png").rename(odd)
    assert main(["fuse", str(odd), "b.png", "-o", "o.tif", f"output.depth={depth}"]) == 0
    tolerance = 1e-6 if depth == "float" else 0.51
    np.testing.assert_allclose(read_image("o.tif"), jaxfuse.fuse(GREY, RGB) * white, atol=tolerance)


def test_three_sources_and_the_window_is_reported(capsys):
    write_image("raw.tif", RAW)
    assert fuse("raw.tif a.png vis/0v.bmp -o o.png input.window=[6800,7100]") == 0
    assert "raw.tif: window [6800,7100]" in capsys.readouterr().out
    np.testing.assert_allclose(read_image("o.png"), (2.0 * GREY + GREY[::-1]) / 3, atol=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.png -o o.png", "at least two"),
        ("a.png gone.png -o o.png", "gone.png: No such file"),
        ("a.png text.png -o o.png", "text.png is not an image"),
        ("a.png small.png -o o.png", "64×48 but small.png is 64×20"),
        ("a.png b.png -o small.png", "--overwrite"),
        ("a.png b.png -o ./b.png --overwrite", "is an input"),
        ("a.png b.png -o link.png --overwrite", "is an input"),
        ("a.png b.png -o nowhere/o.png", "cannot write in"),
        ("a.png b.png -o a.png/o.png", "cannot write in"),
        ("a.png b.png -o ir", "not a file"),
        ("a.png b.png -o o.jpg output.depth=16", "must end in .png"),
        ("a.png b.png -o o.png method=l2 --save-dictionary small.png", "--overwrite"),
        ("a.png b.png -o o.png method=l2 --save-dictionary o.png", "cannot both"),
        ("ir b.png -o out", "b.png is not a folder"),
        ("ir gone -o out", "gone does not exist"),
        ("ir vis -o vis --overwrite", "holds the inputs"),
        ("ir vis -o o.png", "must be one too"),
        ("ir . -o out", "no names match"),
        ("ir vis -o out output.format=jpg output.depth=16", "must end in"),
        ("ir vis -o out method=l2 --save-dictionary d.npz", "--sequence"),
    ],
)
def test_a_refusal_is_one_line_before_any_work(arguments, cause, capfd, monkeypatch):
    for module in (stages, pictures):
        monkeypatch.delattr(module, "fuse_sources")
    Path("text.png").write_text("no picture")
    write_image("small.png", RGB[:20])
    Path("link.png").hardlink_to("a.png")
    before = contents()
    assert fuse(arguments) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert contents() == before and not Path("out").exists()


def test_bad_input_is_refused_before_jax_loads():
    code = "from jaxfuse.cli import main; import sys; main(); sys.exit('jax' in sys.modules)"
    arguments = ["fuse", "a.png", "gone.png", "-o", "o.png"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0 and "gone.png" in done.stderr


@pytest.mark.filterwarnings("default")
def test_the_same_file_twice_warns_and_overwrite_replaces(capsys):
    assert fuse("a.png ./a.png -o b.png --overwrite") == 0
    assert "given twice" in capsys.readouterr().err
    np.testing.assert_array_equal(read_image("b.png"), GREY)


def test_patches_that_fall_short_are_counted(capsys):
    hurried = "method=l1 dictionary.learner=dct coding.max_steps=1 coding.tolerance=1e-9"
    for job in ("a.png b.png -o o.png", "ir vis -o out"):
        assert fuse(f"{job} {hurried}") == 0
        assert "patches fell short" in capsys.readouterr().out


def test_a_folder_goes_past_bad_files_and_resumes(capsys):
    good = Path("ir/1i.png").read_bytes()
    Path("ir/1i.png").write_bytes(good[:100])
    write_image("ir/9i.png", GREY)
    Path("ir/Thumbs.db").touch()
    assert fuse("ir vis -o out") == 1
    printed = capsys.readouterr()
    assert "3 written" in printed.out and "1i.png" in printed.err and "9i.png" in printed.err

    Path("ir/1i.png").write_bytes(good)
    Path("ir/9i.png").unlink()
    with Path("out/.jaxfuse-record.jsonl").open("a") as record:
        record.write('\n{"version": 1, "fi')
    assert fuse("ir vis -o out") == 0
    assert "1 written, 3 already done" in capsys.readouterr().out
    assert fuse("ir vis -o out") == 0
    assert "0 written, 4 already done" in capsys.readouterr().out
    np.testing.assert_allclose(frames(), (frames("ir") + GREY[::-1]) / 2, atol=0.51)


@pytest.mark.parametrize("change", ["input", "output", "setting", "record"])
def test_a_stale_or_foreign_output_is_neither_trusted_nor_replaced(change, capsys):
    assert fuse("ir vis -o out") == 0
    record = Path("out/.jaxfuse-record.jsonl")
    if change == "record":
        entries = [json.loads(line) for line in record.read_text().splitlines() if line]
        record.write_text("\n".join(json.dumps(entry | {"version": 99}) for entry in entries))
    elif change != "setting":
        write_image("ir/2i.png" if change == "input" else "out/2.png", 255 - GREY)
    again = "ir vis -o out" + " input.window=[0,200]" * (change == "setting")
    before = contents("out")
    assert fuse(again) == 1
    assert "--overwrite" in capsys.readouterr().err and contents("out") == before
    assert fuse(again + " --overwrite") == fuse(again) == fuse(again.replace("out", "fresh")) == 0
    np.testing.assert_array_equal(frames(), frames("fresh"))


def test_an_output_that_links_to_an_input_is_spared():
    Path("out").mkdir()
    Path("out/0.png").hardlink_to("ir/3i.png")
    before = contents("ir")
    assert fuse("ir vis -o out --overwrite") == 1
    assert contents("ir") == before and len(frames()) == 4


def test_an_interrupt_leaves_whole_files_to_resume_from(monkeypatch, capsys):
    real, allowed = pictures.fuse_sources, [1, 2]

    def interrupted(*arguments, **options):
        if not allowed:
            raise KeyboardInterrupt
        allowed.pop()
        return real(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pictures, "fuse_sources", interrupted)
        assert fuse("ir vis -o out") == 130
    assert {path.name for path in contents("out")} == {"0.png", "1.png", ".jaxfuse-record.jsonl"}
    assert fuse("ir vis -o out") == 0
    assert "2 written, 2 already done" in capsys.readouterr().out


def passing_target():
    raw = [RAW.copy() for _ in range(4)]
    raw[2][:4, :4], raw[3][:4, 4:8] = 7300, 9000
    return raw


@pytest.mark.parametrize(
    ("option", "steady"), [("", True), ("--sequence", True), ("input.sequence=false", False)]
)
def test_raw_frames_do_not_flicker_when_a_hot_target_passes(option, steady):
    write_frames(passing_target())
    assert fuse(f"ir vis -o out {option}") == 0
    background = frames()[:, 8:]
    assert (np.ptp(background, axis=0).max() == 0) == steady


def test_unrelated_raw_frames_keep_their_contrast_unless_called_a_sequence():
    write_frames([RAW, RAW + 20000, RAW + 40000, RAW])
    assert fuse("ir vis -o out") == fuse("ir vis -o one --sequence") == 0
    assert np.abs(frames() - (1.0 * GREY + GREY[::-1]) / 2).max() < 4
    assert frames("one")[2].mean() > frames("one")[0].mean() + 100


def test_a_sequence_that_grows_still_has_one_window():
    write_frames([RAW] * 4)
    assert fuse("ir vis -o out") == 0
    write_frames([RAW] * 4 + passing_target())
    assert fuse("ir vis -o out") == 0
    assert len(frames()) == 8 and np.ptp(frames()[:, 8:], axis=0).max() == 0


def test_a_sequence_has_one_dictionary_even_when_resumed():
    assert fuse(f"ir vis -o out --sequence {SMALL_DICTIONARY} --save-dictionary d.npz") == 0
    first = frames()
    Path("out/3.png").unlink()
    assert fuse(f"ir vis -o out --sequence {SMALL_DICTIONARY}") == 0
    np.testing.assert_array_equal(frames(), first)
    assert fuse(f"ir/3i.png vis/3v.bmp -o o.png {SMALL_DICTIONARY} --dictionary d.npz") == 0
    np.testing.assert_array_equal(read_image("o.png"), first[3])


def test_real_colour_stack_and_raw_pair(data):
    stack = sorted(map(str, (data / "lytro/triple").glob("*.jpg")))
    seals = [str(data / "formats" / name) for name in ("seals_ir_u16.PNG", "seals_vis.jpg")]
    for sources in (stack, seals):
        assert main(["fuse", *sources, "-o", "o.png", "--overwrite", "method=average"]) == 0
        fused = read_image("o.png")
        assert fused.shape == read_image(sources[-1]).shape and fused.std() > 15
