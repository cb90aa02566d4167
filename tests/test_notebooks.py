"""Rushlight in a real Jupyter kernel and at Python's own prompt, and the example notebook."""

import builtins
import functools
import gettext
import html
import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from notebook_kernel import kernel

from rushlight import memory

MIB = 2**20
EXAMPLE = Path(__file__).parents[1] / "examples" / "finetune_lora.ipynb"
STEP = """
def step(rows):
    batch = torch.ones(rows, 1024)
    return (batch @ torch.ones(1024, 2048)).sum().item()
"""


class Notebook:
    def __init__(self, run, folder):
        self.run, self.folder = run, folder

    def value(self, expression):
        """Printed, so that it becomes no result."""
        return json.loads(self.run(f"print(json.dumps({expression}))").stream("stdout"))

    def mebibytes(self):
        return self.value("memory.stats().allocated") / MIB

    def holders(self):
        found = self.value("[(str(each), each.bytes, each.also) for each in memory.explain().by_holder]")
        return {name: (size / MIB, *also) for name, size, also in found}

    def explanation(self):
        return self.value("str(memory.explain())")


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    with kernel(folder) as run:
        run("import rushlight\nrushlight.install()")
        run("import gc, json, torch\nfrom rushlight import memory\nassert torch is rushlight\ngc.freeze()")
        run(STEP.strip() + "\nat_first = {*globals(), 'at_first'}")
        yield Notebook(run, folder)


@pytest.fixture
def notebook(started):
    yield started
    started.run(
        "[globals().pop(name) for name in set(globals()) - at_first if name[0] != '_']\n"
        "memory.set_budget(None); memory.forget_outputs(); memory.forget_traceback()"
    )
    assert started.mebibytes() == 0


def test_results_are_holders_until_they_are_forgotten(notebook):
    first, second, third, fourth = (notebook.run(f"torch.ones({size} * 2**18)").number for size in (1, 2, 3, 4))
    assert notebook.holders() == {
        f"Out[{fourth}]": (4, "_"),
        f"Out[{third}]": (3, "__"),
        f"Out[{second}]": (2, "___"),
        f"Out[{first}]": (1,),
    }
    assert "10.0 MiB is held by earlier results: rushlight.memory.forget_outputs() frees it." in notebook.explanation()
    notebook.run("Out.clear()")
    assert set(notebook.holders()) == {"_", "__", "___", f"_{first}"}
    notebook.run("rushlight.memory.forget_outputs()")
    assert notebook.mebibytes() == 0
    number = notebook.run("6 * 7").number
    assert notebook.value(f"[_, __, Out[{number}]]") == [42, "", 42]


def test_what_ipythons_own_reset_leaves_is_named_and_freed(notebook):
    notebook.run("torch.ones(2**18)")
    notebook.run("%reset -f out")
    assert set(notebook.holders()) <= {"IPython's own copy of an output"}  # A later IPython may leave nothing.
    assert notebook.run("memory.forget_outputs(); print(memory.stats().allocated)").stream("stdout") == "0\n"


def test_a_variable_is_the_better_name_but_deleting_it_is_not_enough(notebook):
    number = notebook.run("rows = [torch.ones(2**18), torch.ones(2**19)]\n{'row': rows[1][:2]}").number
    assert notebook.holders() == {"rows[1]": (2, f"Out[{number}]", "_"), "rows[0]": (1,)}
    assert re.search(rf"rows\[1\] .*also held by Out\[{number}\] and _\n", notebook.explanation())
    error = notebook.run("memory.set_budget('3.5MiB')\ntorch.ones(2**18)", fails=True).error
    assert "Deleting it is not enough" in error and "and run rushlight.memory.forget_outputs()" in error
    notebook.run("del rows")
    assert notebook.holders() == {f"Out[{number}]['row']": (2, "_")}


def test_a_result_holds_its_graph(notebook):
    number = notebook.run("weight = torch.ones(2**18, requires_grad=True)\nweight.repeat(2).exp().sum()").number
    assert notebook.holders()[f"Out[{number}]"][0] == pytest.approx(2, abs=0.01)
    assert notebook.holders()["weight"] == (1, f"Out[{number}]", "_")


def test_an_underscore_of_the_users_own_is_kept(notebook):
    notebook.run("_ = torch.ones(2**18)\nmemory.forget_outputs()")
    assert notebook.holders() == {"_": (1,)} and "forget_outputs" not in notebook.explanation()
    notebook.run("del _")


@pytest.mark.parametrize("mode", ["Context", "Verbose"])
def test_a_retry_fails_on_the_last_traceback_and_its_fix_works(notebook, mode):
    notebook.run(f"%xmode {mode}\nmemory.set_budget('40MiB')")
    first = notebook.run("step(6144)", fails=True)
    assert f"Cell In[{first.number}], line 1" in first.error and "one operation, at Cell In[3], line 3" in first.error
    assert "forget_traceback() before a retry" in first.error and ".py" not in first.error
    assert notebook.holders()["batch, in step() of the last traceback"] == (24,)
    retry = notebook.run("step(2048)", fails=True).error
    assert re.search(r"24.0 MiB  batch, in step\(\) of the last traceback +made at Cell In\[3\], line 2", retry)
    fix = re.search(r"Likely cause: .* the last traceback.\nFix: run (\S+), then try again", retry)[1]
    # In the same cell, IPython still has the result of the one before.
    assert notebook.run(f"{fix}\nprint(memory.stats().allocated)\nstep(2048)").stream("stdout") == "0\n"


def test_an_older_error_and_a_chained_one(notebook):
    notebook.run("def fail(size):\n    held = torch.ones(size * 2**18)\n    held.nothing")
    notebook.run("try:\n    fail(1)\nexcept AttributeError:\n    fail(2)", fails=True)
    assert "3.0 MiB is held by the last traceback" in notebook.explanation()
    assert set(notebook.holders()) == {"held, in fail() of the last traceback"}
    notebook.run("gc.disable()\n1 / 0", fails=True)
    assert notebook.mebibytes() == 0 or "gc.collect() frees it" in notebook.explanation()
    notebook.run("gc.collect(); gc.enable()")
    assert notebook.mebibytes() == 0


def test_the_explanation_shows_inline_with_the_users_text_as_text(notebook):
    cell = notebook.run("table = {'<img src=x>': torch.ones(2**18)}  # </table>\nmemory.explain()")
    shown = cell.shown("text/html")
    assert "<img" not in shown and shown.count("</table>") == 1
    assert all(text in html.unescape(shown) for text in ("table['<img src=x>']", f"Cell In[{cell.number}], line 1"))


def test_a_recording_spans_cells(notebook):
    start = notebook.run("recording = memory.record()\nrecording")
    assert "stop()" in start.shown() and not start.shown("text/html")
    assert "still recording" in notebook.run("recording.save('run.html')", fails=True).error
    notebook.run("layer, total = torch.nn.Linear(8, 8), 0\noptimizer = torch.optim.SGD(layer.parameters())")
    loop = notebook.run(
        "for step_number in range(60):\n    loss = layer(torch.ones(8)).sum()\n"
        "    loss.backward(); optimizer.step()\n    total += loss"
    )
    place = f"Cell In[{loop.number}], line 4"
    assert loop.stream("stderr").startswith(f"{place}: leak: `total` keeps the history")
    stop = notebook.run("recording.stop()")
    page = html.unescape(re.fullmatch(r'<iframe [^>]*srcdoc="([^"]*)"></iframe>', stop.shown("text/html"))[1])
    assert place in page and f"From Cell In[{start.number}], line 1 to Cell In[{stop.number}], line 1" in page
    notebook.run("recording.save('run.json'); recording.save('run.dot')")
    report = json.loads((notebook.folder / "run.json").read_text())
    assert report == notebook.value("recording.summary()") and report["steps"] == 60
    assert report["findings"][0]["source"][-1] == [4, "    total += loss"]
    assert f"Cell In[{loop.number}], line 2" in (notebook.folder / "run.dot").read_text()


def test_install_after_pytorch_says_to_restart(notebook):
    cell = "import sys, unittest.mock\nwith unittest.mock.patch.dict(sys.modules, torch=json): rushlight.install()"
    assert "restart the kernel" in notebook.run(cell, fails=True).error


def test_pythons_own_prompt():
    typed = f"""import rushlight as torch; from rushlight import memory; memory.set_budget('40MiB')
{STEP}
step(6144)
torch.ones(2**18)
print(memory.explain())
memory.forget_traceback(); print('left', memory.stats().allocated)
memory.forget_outputs(); print('left', memory.stats().allocated)
"""
    result = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True)
    assert "forget_traceback() before a retry" in result.stderr
    assert "24.0 MiB  batch, in step() of the last traceback" in result.stdout and "1.0 MiB  _ " in result.stdout
    assert result.stdout.endswith(f"left {MIB}\nleft 0\n")


@pytest.mark.parametrize("translate", [gettext.gettext, gettext.NullTranslations().gettext, functools.partial(str)])
def test_a_translator_is_not_taken_for_an_output(translate, monkeypatch):
    monkeypatch.setattr(builtins, "_", translate, raising=False)
    memory.forget_outputs()
    assert builtins._ is translate


def test_the_example_is_stored_without_outputs():
    stored = nbformat.read(EXAMPLE, as_version=4)
    nbformat.validate(stored)
    code = [cell for cell in stored.cells if cell.cell_type == "code"]
    assert "rushlight.install()" in code[0].source and not any(cell.outputs or cell.execution_count for cell in code)


TINY_MODEL = """
import tokenizers, transformers
alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
bytes_alone = tokenizers.Tokenizer(tokenizers.models.BPE({each: place for place, each in enumerate(alphabet)}, []))
bytes_alone.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
transformers.PreTrainedTokenizerFast(tokenizer_object=bytes_alone).save_pretrained("tiny")
sizes = dict(vocab_size=257, n_embd=32, n_layer=3, n_head=2, n_positions=160, bos_token_id=0, eos_token_id=0)
steady = dict(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0, initializer_range=0.2)
transformers.set_seed(0)
transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **steady)).save_pretrained("tiny")
TEXT_FILE, MODEL, OUTPUT, BUDGET = "text.txt", "tiny", "adapter", "8MiB"
STEPS, BATCH_SIZE, LENGTH = 4, 8, 160
"""


@pytest.mark.skipif(
    not all(importlib.util.find_spec(name) for name in ("transformers", "accelerate", "peft")),
    reason="the libraries are not installed",
)
def test_the_example_on_a_tiny_model(tmp_path, spilling, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "text.txt").write_text("A rushlight burns for twenty minutes.".ljust(40) * 60)  # All samples alike.
    with kernel(tmp_path) as run:
        cells = []
        for cell in nbformat.read(EXAMPLE, as_version=4).cells:
            tags = cell.metadata.get("tags", ())
            if cell.cell_type == "code":
                cells.append(run(TINY_MODEL if "parameters" in tags else cell.source, "raises-exception" in tags))
        notebook = Notebook(run, tmp_path)
        run("import json")
        report = notebook.value("recording.summary()")
        first, *_, last = notebook.value("[each['loss'] for each in trainer.state.log_history if 'loss' in each]")
    (device,) = report["devices"]
    assert last < first - 0.02 and (tmp_path / "adapter" / "adapter_model.safetensors").exists()
    assert (report["steps"], report["findings"]) == (4, [])
    assert device["peak_reserved_bytes"] <= 8 * MIB and device["evicted_bytes"] > 0
    *_, page, trained, result, failure, crowded, freed = cells
    assert page.shown("text/html").startswith("<iframe") and "optimizer state" in trained.shown("text/html")
    assert "OutOfMemoryError" in failure.error
    for holder in (f"Out[{result.number}]", "also held by _", "logits, in distances() of the last traceback"):
        assert holder in crowded.shown("text/html") and holder not in freed.shown("text/html")
    assert freed.shown().splitlines()[0] == trained.shown().splitlines()[0]
