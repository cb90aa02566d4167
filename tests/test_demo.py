"""`rushlight demo`, and the script that it runs."""

import re
import sys
from pathlib import Path

import pytest
from processes import RUN, launch

from rushlight.cli.demo import SCRIPT
from rushlight.cli.errors import UsageError
from rushlight.cli.text import MAX_MIB, read_text, without_controls

DEMO = sys.executable, "-m", "rushlight", "demo"
FRENCH = "Le cœur a ses raisons, que la raison ne connaît point.\nÀ côté de l'été, où ça déjà coûte 5 €.\n" * 5
RUSSIAN = "Все счастливые семьи похожи друг на друга,\nкаждая несчастливая семья несчастлива по-своему.\n" * 5  # noqa: RUF001


@pytest.fixture(autouse=True)
def in_a_directory_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_a_quarter_gave_the_same_losses(result):
    assert (result.returncode, result.stderr) == (0, "")
    losses = re.findall(r"Loss \d\W+(\S+)\W+(\S+)", result.stdout)
    assert len(losses) == 3 and all(free == capped for free, capped in losses)
    free, capped = map(float, re.search(r"Peak memory\W+(\S+) MiB\W+(\S+) MiB", result.stdout).groups())
    assert capped <= free / 4 + 0.1
    assert "\x1b" not in result.stdout


def test_the_loss_falls_on_pythons_own_text():
    result = launch(*DEMO, "--steps", 20)
    assert_a_quarter_gave_the_same_losses(result)
    losses = [float(loss) for loss in re.findall(r"step +\d+ +loss (\S+)", result.stdout)]
    assert losses[-1] < losses[0] - 1
    report = Path("rushlight-demo.html")
    assert str(report.absolute()) in result.stdout and "noticed no mistake" in report.read_text("utf-8")


def test_a_huge_alphabet_with_markup_and_control_codes(tmp_path):
    path = tmp_path / "[bold]:smile:\x1b[2J.txt"
    path.write_text("".join(f"[/x]\x1b{chr(code)}" for code in range(0x4E00, 0x6E00)), "utf-8-sig")
    result = launch(*DEMO, path, "--steps", 5, PYTHONIOENCODING="ascii", OMP_NUM_THREADS="64")
    assert_a_quarter_gave_the_same_losses(result)
    assert result.stdout.startswith("[bold]:smile:?[2J.txt, read as utf-8: 49,152 characters")


def test_the_script_gives_the_same_losses_on_pytorch(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(FRENCH, "utf-8")
    results = launch(sys.executable, SCRIPT, path, 5), launch(*RUN, SCRIPT, path, 5)
    theirs, ours = ([float(loss) for loss in re.findall(r"step \d: loss (\S+)", each.stdout)] for each in results)
    assert [each.returncode for each in results] == [0, 0]
    assert len(theirs) == 5 and ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [*((FRENCH, each) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")), (RUSSIAN, "cp1251")],
    ids=lambda value: value[:9],
)
def test_text_is_read_however_it_was_saved(tmp_path, text, encoding, newline):
    path = tmp_path / "text.txt"
    path.write_text(text, encoding, newline=newline)
    assert read_text(str(path), least=65)[0] == text


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b" \r\n" * 100, "is empty"),
        (b"To be.", "has 6 characters, and needs 65"),
        (bytes(range(256)) * 9, "not a text file"),
        (bytes(1000), "not a text file"),
    ],
    ids=lambda value: value[:12],
)
def test_unusable_files_are_refused(tmp_path, content, words):
    path = tmp_path / "text.txt"
    path.write_bytes(content)
    with pytest.raises(UsageError, match=words):
        read_text(str(path), least=65)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with open(tmp_path / "large.txt", "wb") as file:
        file.truncate(MAX_MIB * 2**20 + 1)
    with pytest.raises(UsageError, match=f"limit of {MAX_MIB} MiB"):
        read_text(file.name, least=65)


@pytest.mark.parametrize(("arguments", "words"), [(["missing.txt"], "No such file"), (["--steps", "0"], "positive")])
def test_a_mistake_gets_one_line(arguments, words):
    result = launch(*DEMO, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr and result.stderr.count("\n") == 1


def test_nothing_printable_acts_on_a_terminal():
    assert without_controls("é\t\n\x1b[2J\x9b\r\a\u202e") == "é\t\n\ufffd[2J" + "\ufffd" * 4
