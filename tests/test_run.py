"""`rushlight run`, against what `python` does with the same program."""

import os
import re
import signal
import sys
import textwrap

import pytest
from processes import RUN, launch

SUMMARY = re.compile(r"rushlight: peak [\d.]+ \w+, (no budget|budget [\d.]+ \w+), .*recomputed.*\n")

INTROSPECT = """
    import __main__, sys
    print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name, __doc__)
    print(vars(__main__) is globals(), type(__builtins__), repr(sys.stdin.read()))
"""


@pytest.fixture(autouse=True)
def in_a_directory_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, code):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(code if isinstance(code, bytes) else textwrap.dedent(code).encode())


def assert_like_python(*arguments, stdin="typed"):
    ours, theirs = launch(*RUN, *arguments, stdin=stdin), launch(sys.executable, *arguments, stdin=stdin)
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout), ours.stderr
    *lines, summary = ours.stderr.splitlines(keepends=True)
    assert "".join(lines) == theirs.stderr
    assert SUMMARY.fullmatch(summary)


@pytest.mark.parametrize(
    "arguments",
    [
        ["app/tool.py", "--budget", "x", "--", "-m", "--help"],
        ["--", "link.py"],
        ["-m", "app.tool", "--budget=x", "--", "-h"],
        ["-mapp", "-x"],
        ["app", "argument"],
    ],
    ids=" ".join,
)
def test_the_program_sees_what_python_would_show_it(arguments):
    write("app/tool.py", INTROSPECT)
    write("app/__main__.py", INTROSPECT)
    os.symlink("app/tool.py", "link.py")
    assert_like_python(*arguments)


def test_a_program_on_standard_input():
    assert_like_python("-", "argument", stdin=textwrap.dedent(INTROSPECT))


ENDINGS = {
    "status": "raise SystemExit(7)",
    "message": "raise SystemExit('stopped')",
    "exception": "def fail():\n    raise ValueError('bad') from KeyError(1)\nfail()",
    "own excepthook": "import sys\nsys.excepthook = lambda *error: print(error[2].tb_lineno, error[2].tb_next)\n1 / 0",
    "syntax error": "x = = 1",
    "ctrl-c": f"import signal\nsignal.raise_signal({signal.SIGINT:d})",
    "atexit": "import atexit, sys\natexit.register(print, 'last words', file=sys.stderr)",
    "thread": "import sys, threading\nthreading.Timer(0.2, sys.stderr.write, ['late\\n']).start()",
    "fork": "import os\nif os.fork():\n    os.wait()",
    "closed stdout": "import sys\nsys.stdout.close()",
    "annotations": "def f(x: int): pass\nprint(f.__annotations__)",
    "bom and crlf": b"\xef\xbb\xbfprint(ascii('''\xc3\xa9\r\n'''))\r\n",
    "coding line": b"# coding: cp1252\nprint(ascii('\x80'))\n",
}


@pytest.mark.parametrize("name", ENDINGS)
def test_the_program_ends_as_under_python(name):
    write("script.py", ENDINGS[name])
    assert_like_python("script.py")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--budget", "lots", "script.py"], "'lots' as a size"),
        (["--budget=-1G", "script.py"], "'-1G' as a size"),
        (["--budget", "tpu=1G", "script.py"], "no device 'tpu'"),
        (["--budget"], "expected one argument"),
        (["--fast", "script.py"], "--fast"),
        (["missing.py"], "'missing.py': No such file"),
        (["."], "no __main__.py"),
        (["-m", "missing.module"], "no such module"),
        (["-m", "email"], "no __main__"),
        (["-m"], "needs a script"),
        ([], "needs a script"),
    ],
)
def test_a_mistake_gets_one_line(arguments, words):
    write("script.py", "print('ran')")
    result = launch(*RUN, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize(("budget", "expected"), [("64MiB", 2**26), ("cpu=1 gb", 10**9), ("off", None)])
def test_the_budget_is_set(budget, expected):
    write("script.py", "import torch\nprint(torch.memory.stats().budget)")
    assert launch(*RUN, "--budget", budget, "script.py").stdout == f"{expected}\n"


def test_there_is_a_budget_by_default():
    write("script.py", "")
    assert ", budget " in launch(*RUN, "script.py").stderr


def test_the_summary_counts_recomputation_and_follows_a_failure():
    code = """
        import torch
        y = torch.ones(2**18, requires_grad=True)
        for _ in range(30):
            y = y.sin()
        y.sum().backward()
        torch.ones(2**25)
    """
    write("script.py", code)
    result = launch(*RUN, "--budget", "12MiB", "script.py")
    summary = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and "OutOfMemoryError" in result.stderr
    match = re.fullmatch(r"rushlight: peak (\S+) MiB, budget 12.0 MiB, \S+ MiB recomputed in \d+ operations", summary)
    assert match and 8 < float(match[1]) <= 12


def test_children_get_the_same_torch_only_when_they_ask(monkeypatch, tmp_path):
    code = """
        import multiprocessing, subprocess, sys

        def report():
            import torch.nn as nn
            print(nn.__name__, flush=True)

        if __name__ == "__main__":
            check = "import sys; print(sys.customized, 'rushlight' in sys.modules); import torch; print(torch.__name__)"
            subprocess.run([sys.executable, "-c", check])
            child = multiprocessing.get_context("spawn").Process(target=report)
            child.start()
            child.join()
    """
    write("script.py", code)
    write("site/sitecustomize.py", "import sys\nsys.customized = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    result = launch(*RUN, "script.py")
    assert result.stdout.splitlines() == ["True False", "rushlight", "rushlight.nn"]
    assert SUMMARY.fullmatch(result.stderr)


def test_run_imports_neither_pytorch_nor_the_code_of_the_demo_or_of_reports():
    unused = {"rich", "charset_normalizer", "torch._C", "rushlight.diagnose.report"}
    write("script.py", f"import sys, torch\nprint({unused} & set(sys.modules))")
    assert launch(*RUN, "script.py").stdout == "set()\n"


@pytest.mark.parametrize("script", ["old.py", "main.py"])
def test_the_fix_for_async_is_named(script):
    write("old.py", "x = x.cuda(async=True)")
    write("main.py", "import old")
    result = launch(*RUN, script)
    assert result.returncode == 1 and "SyntaxError" in result.stderr and "non_blocking" in result.stderr
