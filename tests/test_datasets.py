import hashlib
import http.server
import io
import threading
import zipfile

import platformdirs
import pytest
from hydra import compose, initialize_config_dir

from experiments.inputs import CAMP
from jaxfuse import InputError
from jaxfuse.commands.config import CONF, quoted, to_settings
from jaxfuse.pipeline.datasets import find_pairs, find_published
from jaxfuse.pipeline.detection.labels import find_people


def data_set(name, root, *overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return to_settings(
            compose("run", [f"data={name}", f"data.root={quoted(root)}", *overrides])
        ).data


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *{"un_camp": 32, "tno21": 21, "roadscene": 20, "vifb": 21, "lytro": 5}.items(),
        *{"harvard_ct": 3, "harvard_pet": 3, "harvard_spect": 3}.items(),
        *{"msrs_tune": 120, "msrs_report": 71, "llvip_report": 25}.items(),
    ],
)
def test_real_data_sets_pair_up(data, name, count):
    settings = data_set(name, data, "data.archive=null")
    pairs, problems = find_pairs(settings)
    assert (len(pairs), problems) == (count, [])
    assert settings.thermal != name.startswith(("lytro", "harvard"))


@pytest.mark.parametrize(
    ("name", "count"), {"msrs_tune": 298, "msrs_report": 127, "llvip_report": 104}.items()
)
def test_real_labels_are_all_read(data, name, count):
    settings = data_set(name, data)
    assert sum(map(len, find_people(settings, find_pairs(settings).matched).values())) == count


def test_vifb_has_25_published_methods(data):
    vifb = data_set("vifb", data, "data.published=vifb/fused_images")
    found, problems = find_published(vifb, find_pairs(vifb).matched)
    assert ([len(files) for files in found.values()], problems) == ([21] * 25, [])
    assert found["LP_SR"]["walking2"].name == "walking2_LP_SR.jpg"


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("msrs", "MSRS/test/ir", "MSRS/test/vi"),
        ("llvip", "LLVIP/infrared/test", "LLVIP/visible/test"),
        ("m3fd", "M3FD/Ir", "M3FD/Vis"),
    ],
)
def test_well_known_layouts(write_pairs, tmp_path, name, a, b):
    with pytest.raises(InputError, match="set JAXFUSE_DATA"):
        find_pairs(data_set(name, tmp_path))
    folders = write_pairs(tmp_path / a, tmp_path / b, ["00004N", "00004D"])
    assert find_pairs(data_set(name, tmp_path)).matched == {
        stem: tuple(folder / f"{stem}.png" for folder in folders) for stem in ("00004D", "00004N")
    }


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server of a small archive in TNO's layout."""
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr(f"{CAMP}/thermal/1800i.bmp", "thermal")
        zipped.writestr(f"{CAMP}/visual/1800v.bmp", "visual")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(archive.getvalue())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests = 0
        served.url = f"data.archive.url=http://127.0.0.1:{served.server_port}/tno"
        served.hash = f"data.archive.hash=md5:{hashlib.md5(archive.getvalue()).hexdigest()}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def test_the_archive_is_downloaded_once(server, tmp_path):
    for _ in range(2):
        pairs, _ = find_pairs(data_set("un_camp", tmp_path, server.url, server.hash))
        assert [path.read_text() for path in pairs["1800"]] == ["thermal", "visual"]
    assert server.requests == 1


def test_a_local_copy_is_preferred(server, write_pairs, tmp_path):
    write_pairs(tmp_path / CAMP / "thermal", tmp_path / CAMP / "visual", ["7"])
    assert list(find_pairs(data_set("un_camp", tmp_path, server.url)).matched) == ["7"]
    assert server.requests == 0


def test_a_wrong_hash_leaves_nothing(server, tmp_path):
    with pytest.raises(InputError, match="hash is wrong"):
        find_pairs(data_set("un_camp", tmp_path, server.url))
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_offline_it_says_what_to_fetch_and_where_to_put_it(server, command, tmp_path):
    server.shutdown()
    server.server_close()
    outcome = command("run", "experiment=table1", "data.root=.", server.url)
    assert outcome.refused("set JAXFUSE_DATA to the folder that holds TNO_Image_Fusion_Dataset")
    assert "http://127.0.0.1" in outcome.err
    assert not (tmp_path / "outputs").exists()
