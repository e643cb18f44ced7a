"""Video, folders of frames and multi-page TIFFs."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile

import jaxfuse
from jaxfuse.images.files import read_image, write_image
from jaxfuse.pipeline import stages
from jaxfuse.scene import THERMAL_VIEW, generate_scene, thermal_camera

QUICK = "method=average"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def levels(values, shape=(48, 64)):
    return [np.full(shape, value, np.uint8) for value in values]


def write_clip(name, frames, rate=30, sound=None, rotation=0, options=None, **colour):
    with av.open(name, "w", options=options or {}) as output:
        stream = output.add_stream("mpeg4" if name.endswith("avi") else "libx264", rate=rate)
        codec = stream.codec_context
        codec.height, codec.width = frames[0].shape[:2]
        codec.options = {"qmax": "2"} if name.endswith("avi") else {"qp": "0"}
        codec.pix_fmt = "yuv420p" if name.endswith("avi") else "yuv444p"
        for key, value in colour.items():
            setattr(codec, key, value)
        if rotation:
            stream.set_display_rotation(rotation)
        track = sound and output.add_stream(sound, rate=44100, layout="mono")
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "gray" if pixels.ndim == 2 else "rgb24")
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
        if track:
            tone = np.sin(2 * np.pi * 440 * np.arange(44100 * len(frames) // rate) / 44100)
            frame = av.AudioFrame.from_ndarray(np.float32([tone / 2]), "flt", "mono")
            frame.sample_rate, frame.pts = 44100, 0
            output.mux([*track.encode(frame), *track.encode()])


def read_clip(name):
    with av.open(name) as container:
        frames = list(container.decode(video=0))
        pixels = np.array([frame.to_ndarray(format="rgb24") for frame in frames], float)
        return pixels, container.streams.video[0].average_rate


@pytest.mark.parametrize("suffix", ["mp4", "mov", "avi", "mkv"])
@pytest.mark.parametrize("rate", [25, Fraction(30000, 1001)])
def test_each_container_keeps_the_frames_and_the_rate(command, suffix, rate):
    write_clip(f"ir.{suffix}", levels(range(0, 200, 10)), rate)
    write_clip(f"vis.{suffix}", levels([100] * 20), rate)
    outcome = command("fuse", f"ir.{suffix}", f"vis.{suffix}", "-o", f"o.{suffix}", QUICK)
    assert outcome.status == 0 and "20/20" in outcome.err
    pixels, found = read_clip(f"o.{suffix}")
    assert found == rate
    np.testing.assert_allclose(pixels.mean((1, 2, 3)), np.arange(50, 150, 5), atol=2)


def test_a_browser_can_play_it_and_its_colours_are_true(command):
    photo = np.resize(np.uint8([200, 60, 30]), (47, 63, 3))
    write_image("vis.png", photo)
    write_clip("ir.mp4", levels([99] * 3, (47, 63)))
    assert command("fuse", "ir.mp4", "vis.png", "-o", "o.mp4", QUICK).status == 0
    with av.open("o.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 64, 48)
    contents = Path("o.mp4").read_bytes()
    assert contents.index(b"moov") < contents.index(b"mdat")
    np.testing.assert_allclose(read_clip("o.mp4")[0].mean((0, 1, 2)), photo[0, 0], atol=3)


@pytest.mark.parametrize("colorspace", [1, 6])
def test_a_clips_own_matrix_gives_its_colours(command, colorspace):
    # Y, Cb, Cr = 82, 154, 214 in limited range, by BT.709's and BT.601's published equations.
    with av.open("vis.mp4", "w") as output:
        stream = output.add_stream("libx264", rate=30, options={"qp": "0"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.colorspace = 64, 48, "yuv444p", colorspace
        frame = av.VideoFrame.from_ndarray(np.stack(levels([82, 154, 214])), "yuv444p")
        frame.colorspace = colorspace
        output.mux([*stream.encode(frame), *stream.encode()])
    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114)}[colorspace]
    y, cb, cr = 255 * (82 - 16) / 219, 255 * (154 - 128) / 224, 255 * (214 - 128) / 224
    r, b = y + 2 * (1 - red) * cr, y + 2 * (1 - blue) * cb
    expected = r, max((y - red * r - blue * b) / (1 - red - blue), 0), b
    assert command("fuse", "vis.mp4", "./vis.mp4", "-o", "o", QUICK).status == 0
    np.testing.assert_allclose(read_image("o/000000.png")[9, 9], expected, atol=2.5)


@pytest.mark.parametrize(("thermal_rate", "photo_rate"), [(9, 30), (50, 25)])
@pytest.mark.parametrize("form", ["ir.mp4", "ir", "ir.tif"])
def test_frames_are_matched_by_time(command, thermal_rate, photo_rate, form):
    frames = levels(np.arange(thermal_rate) * 4)
    write_clip("ir.mp4", frames, thermal_rate)
    tifffile.imwrite("ir.tif", np.stack(frames), photometric="minisblack")
    Path("ir").mkdir()
    for number, frame in enumerate(frames):
        write_image(f"ir/f{number}.png", frame)
    write_clip("vis.mp4", levels([0] * photo_rate), photo_rate)
    words = "fuse", form, "vis.mp4", "-o", "o.tif", QUICK
    if form != "ir.mp4":
        assert command(*words).refused("input.rate")
    assert command(*words, f"input.rate={thermal_rate}").status == 0
    shown = tifffile.imread("o.tif").reshape(photo_rate, -1).mean(1) / 2
    due = np.minimum(np.arange(photo_rate) * thermal_rate / photo_rate, thermal_rate - 1)
    assert np.abs(shown - due).max() <= 0.76


def test_a_frame_or_two_too_few_loses_nothing(command):
    write_clip("ir.mp4", levels([9] * 9), 9)
    write_clip("vis.mp4", levels([9] * 33))
    outcome = command("fuse", "ir.mp4", "vis.mp4", "-o", "o.mp4", QUICK)
    assert "33 frames" in outcome.out and "warning" not in outcome.err


def test_the_shorter_clip_ends_the_result_with_a_warning(command):
    write_clip("ir.mp4", levels([9] * 10))
    write_clip("vis.mp4", levels([9] * 30), sound="aac")
    outcome = command("fuse", "ir.mp4", "vis.mp4", "-o", "o.mp4", QUICK)
    assert "only 0.3 s" in outcome.err and len(read_clip("o.mp4")[0]) == 10
    with av.open("o.mp4") as container:
        assert container.duration / av.time_base < 0.4


@pytest.mark.parametrize(
    ("sounding", "codec", "output"),
    [
        ("vis.mp4", "aac", "o.mp4"),
        ("ir.mov", "pcm_s16le", "o.mp4"),
        ("vis.avi", "mp3", "o.mov"),
        ("vis.mp4", "aac", "o.avi"),
    ],
)
def test_the_sound_is_kept(command, sounding, codec, output):
    names = ["ir.mp4", sounding] if sounding.startswith("vis") else [sounding, "vis.mp4"]
    for name in names:
        write_clip(name, levels([9] * 30), sound=codec if name == sounding else None)
    assert command("fuse", *names, "-o", output, QUICK).status == 0
    with av.open(output) as container:
        frames = list(container.decode(audio=0))
        assert container.streams.audio[0].codec_context.name == "aac"
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    seconds = len(samples) / frames[0].sample_rate
    assert seconds == pytest.approx(1, abs=0.1)
    assert np.abs(np.fft.rfft(samples)).argmax() / seconds == pytest.approx(440, abs=2)


def test_a_phone_held_upright(command):
    stored = np.tile(np.arange(64, dtype=np.uint8) * 3, (48, 1))
    write_clip("vis.mp4", [stored] * 2, rotation=90)
    write_image("ir.png", np.rot90(stored))
    assert command("fuse", "ir.png", "vis.mp4", "-o", "o", QUICK).status == 0
    np.testing.assert_allclose(read_image("o/000001.png"), np.rot90(stored), atol=1.5)


def test_folders_pair_by_name_into_a_video(command, write_pairs):
    write_pairs(Path("ir"), Path("vis"), ["1", "2", "10"])
    write_image("ir/0.png", read_image("ir/1.png"))
    outcome = command("fuse", "ir", "vis", "-o", "o.mp4", QUICK, "input.rate=5")
    assert outcome.status == 1 and "no partner for ir/0.png" in outcome.err
    pixels, rate = read_clip("o.mp4")
    last = (read_image("ir/10.png") / 2 + read_image("vis/10.png") / 2)[:, :82]
    assert (len(pixels), rate) == (3, 5) and np.abs(pixels[2, :, :82, 1] - last).mean() < 3


@pytest.mark.parametrize("settings", [[QUICK], ["output.palette=iron"]])
def test_raw_pages_keep_one_mapping_while_a_hot_target_passes(command, small_pair, settings):
    raw = np.stack([small_pair[0] * np.uint16(2) + 7000] * 4)
    raw[2, :4, :4] = 9000
    tifffile.imwrite("ir.tif", raw, photometric="minisblack")
    tifffile.imwrite("vis.tif", np.stack([small_pair[1]] * 4), photometric="minisblack")
    assert command("fuse", "ir.tif", "vis.tif", "-o", "o.tif", *settings).status == 0
    pages = tifffile.imread("o.tif")
    assert len(pages) == 4 and np.ptp(pages[:, 30:], axis=0).mean() < 0.3 and pages[0].std() > 9


def test_a_clip_has_one_homography_even_where_it_is_dark(command):
    thermal, photo, _ = generate_scene()
    write_clip("ir.mp4", [thermal_camera(thermal)] * 4)
    write_clip("vis.mp4", [photo * 0, photo, photo * 0, photo * 0])
    assert "aligned" in command("fuse", "ir.mp4", "vis.mp4", "-o", "o", QUICK).out
    expected = jaxfuse.fuse(
        thermal_camera(thermal), photo * 0, method="average", input_homography=THERMAL_VIEW
    )
    np.testing.assert_array_equal(read_image("o/000000.png"), read_image("o/000003.png"))
    assert np.abs(read_image("o/000000.png") - 255 * expected).mean() < 1
    assert command("align", "ir.mp4", "vis.mp4").status == 0


def test_an_interrupt_leaves_no_file_and_spares_the_old_one(command, monkeypatch):
    for name in ("ir.mp4", "vis.mp4"):
        write_clip(name, levels([9] * 30))
    Path("o.mp4").write_text("old")
    real, allowed = stages.fuse_sources, list(range(20))

    def interrupted(*arguments, **options):
        if not (allowed and allowed.pop()):
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr(stages, "fuse_sources", interrupted)
    assert command("fuse", "ir.mp4", "vis.mp4", "-o", "o.mp4", QUICK, "--overwrite").status == 130
    assert len(list(Path().iterdir())) == 3 and Path("o.mp4").read_text() == "old"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("ir.mp4 -o o.mp4", "at least two"),
        ("ir.mp4 vis.mp4 -o o.png", "many frames"),
        ("ir.mp4 vis.mp4 -o o.webm", "must end in .mp4"),
        ("ir.mp4 vis.mp4 -o o.mp4 output.depth=16", "8 bits"),
        ("ir.mp4 vis.mp4 -o vis.mp4 --overwrite", "is an input"),
        ("ir.mp4 vis.mp4 -o text.mp4", "--overwrite"),
        ("ir.mp4 text.mp4 -o o.mp4", "text.mp4 is damaged"),
        ("ir.mp4 gone.mp4 -o o.mp4", "No such file"),
        ("ir.mp4 cut.mp4 -o o.mp4", "cut.mp4 is"),
        ("ir.mp4 vis.mp4 -o o.mp4 input.rate=0", "input.rate"),
    ],
)
def test_refusals(command, words, cause):
    noise = list(np.random.default_rng(0).integers(0, 256, (60, 48, 64), np.uint8))
    for name in ("ir.mp4", "vis.mp4"):
        write_clip(name, noise, options={"movflags": "+faststart"})
    Path("text.mp4").write_text("no video")
    Path("cut.mp4").write_bytes(Path("vis.mp4").read_bytes()[:90000])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = command("fuse", *words.split(), QUICK)
    assert outcome.status == 1 and cause in outcome.err.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_real_clips(command, data):
    clips = [str(data / f"video/{x}/0111_1716.mp4") for x in ("ir", "vi")]
    outcome = command("fuse", *clips, "-o", "o.mp4")
    assert outcome.status == 0 and outcome.out == "wrote o.mp4: 151 frames at 30 a second\n"

    def hundredth(name):
        with av.open(name) as container:
            return [*container.decode(video=0)][100].to_ndarray(format="rgb24")

    expected = jaxfuse.fuse(*map(hundredth, clips))
    assert np.abs(hundredth("o.mp4") - 255 * expected).mean() < 3
