import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from trapvine.cli.main import main


@pytest.fixture(autouse=True)
def files(small_guard, small_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = small_data.images[small_data.split("test")]
    scores = small_guard.check(images).scores
    Image.fromarray(images[scores.argmin(), 0]).save("clean.png")
    Image.fromarray(images[scores.argmax(), 0]).save("flagged.png")


@pytest.fixture
def check(stored, capsys):
    def check(*arguments):
        return main(["check", str(stored / "guard"), *arguments]), *capsys.readouterr()

    return check


def test_exit_codes_tell_clean_flagged_and_error_apart(check):
    assert check("clean.png")[0] == 0
    code, table, _ = check(".")
    assert code == 1
    assert "FLAGGED by" in table.splitlines()[2]
    assert main(["check", ".", "clean.png"]) == 2


def test_each_unreadable_input_gets_an_error_row_and_the_rest_get_verdicts(check):
    Path("broken.png").write_bytes(b"not an image")
    Path("cut-short").write_bytes(Path("clean.png").read_bytes()[:60])
    Path("dangling.png").symlink_to("nowhere")
    Path("empty").mkdir()
    code, output, errors = check(".", "empty", "missing.png", "--format", "json")
    rows = {row["file"]: row for row in json.loads(output)}
    assert code == 2
    assert [rows.pop(name)["flagged"] for name in ("clean.png", "flagged.png")] == [False, True]
    assert list(rows) == ["broken.png", "cut-short", "dangling.png", "empty", "missing.png"]
    for name, row in rows.items():
        assert row["flagged"] is None
        assert name in row["error"] and row["error"] in errors
    assert check("broken.png")[1].split()[-2:] == ["broken.png", "ERROR"]


@pytest.mark.parametrize("name", [".hidden.png", ".folder/image.png", "upload.bin", "._image.png"])
def test_an_image_is_judged_whatever_its_name(check, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path("flagged.png").rename(name)
    Path("._clean.png").write_bytes(b"\0\5\x16\7 metadata from macOS")
    Path("notes.txt").write_text("no image")
    assert check(".")[0] == 1


def test_csv_holds_only_rows_and_keeps_names_as_text(check):
    Path("clean.png").rename("=clean.png")
    Path("flagged.png").rename(os.fsdecode(b"caf\xe9.png"))
    _, output, errors = check(".", "--format", "csv")
    rows = csv.DictReader(io.StringIO(output))
    assert [row["file"] for row in rows] == ["'=clean.png", r"caf\xe9.png"]
    assert errors.count("No worst case was measured") == 1


def test_a_closed_pipe_gives_no_traceback(stored):
    reader, writer = os.pipe()
    os.close(reader)
    script = "import sys; from trapvine.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "check", stored / "guard", "."]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert "worst case" in done.stderr
    assert "BrokenPipe" not in done.stderr
