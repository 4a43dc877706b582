import io
import json
import shutil
import sys

import pytest
from PIL import Image

from cwatr.runtime.engines.gpu import requirements


@pytest.fixture
def caption(cli, bundle):
    return lambda *arguments: cli(
        "caption", "--model", bundle.folder, "--device", "cpu", *arguments
    )


def test_one_picture_prints_its_caption(caption, captioner, photos):
    assert caption(photos["cat"]) == (0, captioner.caption(photos["cat"]).text + "\n", "")


def test_json_has_a_line_per_input_and_failures_do_not_stop_it(caption, photos, tmp_path):
    shutil.copy(photos["cat"], tmp_path / "c.PNG")
    (tmp_path / "a.jpg").write_bytes(photos["rocket"].read_bytes()[:9000])
    status, out, err = caption("--json", tmp_path, "absent.jpg", photos["coffee"])
    truncated, cat, absent, coffee = map(json.loads, out.splitlines())
    assert status == 1
    assert truncated.keys() == absent.keys() == {"source", "error"}
    assert "truncated" in truncated["error"]
    assert "absent.jpg" in err
    assert (cat["source"], coffee["source"]) == (str(tmp_path / "c.PNG"), str(photos["coffee"]))
    fields = "source text score tags objects size keywords mentions captions reason"
    assert cat.keys() == set(fields.split())
    assert cat["objects"][0].keys() == {"label", "score", "box", "attributes"}


def test_controls_reach_the_search(caption, photos):
    controls = ("--require", "sofa", "--ban", "cat", "--max-words", 7, "--n-best", 2)
    lines = caption(photos["cat"], "--detail", "plain", *controls)[1].splitlines()
    assert len(set(lines)) == 2
    assert all("sofa" in x and "cat" not in x and len(x) <= 7 for x in map(str.split, lines))


def test_a_dash_is_standard_input(caption, captioner, photos, tmp_path, monkeypatch):
    def piping(data, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        status, out, _ = caption("--json", *arguments)
        return status, [*map(json.loads, out.splitlines())]

    status, (_, cat) = piping(photos["cat"].read_bytes(), photos["coffee"], "-", "--draw", tmp_path)
    assert (status, cat["source"], cat["text"]) == (0, "-", captioner.caption(photos["cat"]).text)
    assert (tmp_path / "stdin.captioned.jpg").exists()
    status, (empty,) = piping(b"", "-")
    assert (status, empty["source"], "error" in empty) == (1, "-", True)
    assert piping(b"", "-", "-") == (2, [])


def test_an_unsure_caption_is_no_failure(caption, photos):
    status, out, err = caption(photos["cat"], "--min-score", 1)
    assert (status, out, "unsure" in err) == (0, "\n", True)


def test_drawings_replace_no_file(caption, photos, tmp_path):
    shutil.copy(photos["cat"], tmp_path / "a.png")
    exif = Image.Exif()
    exif[0x013B] = "the photographer"
    Image.open(photos["rocket"]).save(tmp_path / "a.jpg", exif=exif, comment="private")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert caption(tmp_path, "--draw", tmp_path)[0] == 0
    drawn = set(tmp_path.iterdir()) - before.keys()
    assert {path.name for path in drawn} == {"a.captioned.jpg", "a-2.captioned.jpg"}
    assert before == {path: path.read_bytes() for path in before}
    for path in drawn:
        assert b"private" not in path.read_bytes()
        assert not Image.open(path).getexif()


def test_wrong_calls_exit_with_2(caption, cli, photos, tmp_path):
    assert caption(photos["cat"], "--beams", 0)[0] == 2
    (tmp_path / "thesis.txt").touch()
    status, _, err = cli("export", "--out", tmp_path)
    assert (status, "holds other files" in err) == (2, True)
    with pytest.raises(SystemExit, match="2"):
        cli("caption")


def test_a_missing_extra_is_named(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    for name in [name for name in sys.modules if name.startswith("cwatr.export")]:
        monkeypatch.delitem(sys.modules, name)
    status, _, err = cli("export", tmp_path, "--out", tmp_path / "out")
    assert (status, "[train]" in err) == (1, True)


def test_doctor_reports_jetpack_and_the_clash(cli, monkeypatch, tmp_path):
    release = tmp_path / "nv_tegra_release"
    release.write_text("# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic, EABI: aarch64\n")
    monkeypatch.setattr(requirements, "TEGRA_RELEASE", release)
    status, out, _ = cli("doctor", "--json")
    assert (status, json.loads(out)["jetson"]) == (0, "Jetson Linux 36.4, JetPack 6")
    monkeypatch.setattr(requirements, "installed", lambda package: "1.0")
    status, out, _ = cli("doctor")
    assert (status, "pip uninstall onnxruntime onnxruntime-gpu" in out) == (1, True)
