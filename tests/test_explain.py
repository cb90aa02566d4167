"""`memory.explain()`, and the explanations that errors carry."""

import collections
import dataclasses
import functools
import gc
import inspect
import re
import subprocess
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rushlight as torch
from rushlight import memory, nn
from rushlight.diagnose.heap import paths, roots, walk

SIZE = 777 * 4096  # Of the tensors that are looked for, and of no other.
Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture(autouse=True)
def only_this_file_is_the_program(monkeypatch):
    """The other tests' tables, and all of PyTorch, would make each search slow."""
    monkeypatch.setattr(roots, "is_users_module", lambda module: module is sys.modules[__name__])
    monkeypatch.setattr(roots, "library_roots", list)
    variable_roots = roots.variable_roots
    is_pytests = re.compile(r"/(_pytest|pluggy|xdist|execnet)/").search
    monkeypatch.setattr(
        roots, "variable_roots", lambda frame: [] if is_pytests(frame.f_code.co_filename) else variable_roots(frame)
    )
    gc.collect()


def marked():
    return torch.empty(SIZE // 4)


def line_here(offset=0):
    return f"test_explain.py:{sys._getframe(1).f_lineno + offset}"


def holder_of(size=SIZE):
    (holder,) = [holder for holder in memory.explain().by_holder if holder.bytes == size]
    return holder


class Slotted:
    __slots__ = ("unset", "value")

    def __init__(self, value):
        self.value = value


@dataclasses.dataclass
class Record:
    value: object


def closure(value):
    return lambda: value


def generator(value):
    yield
    yield value


def caught(value):
    try:
        raise ValueError
    except ValueError as error:
        return error


def in_a_module(value):
    model = nn.Module()
    model.rnn = nn.Sequential(nn.Identity(), nn.Identity())
    model.rnn[1].hidden = value
    return model


def on_a_tensor(value):
    tensor = torch.zeros(1)
    tensor.extra = value
    return tensor


def in_an_object_array(value):
    array = np.empty(3, object)
    array[2] = Record(value)
    return array


def in_an_unlisted_module(value):
    module = types.ModuleType("plugin")
    module.__file__, module.table = __file__, value
    return module


def among_plain_data(value):
    rows = [(str(place), {"ids": [place]}) for place in range(600)]
    rows[300][1]["ids"].append(value)
    return rows


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (lambda x: x, "kept"),
        (lambda x: [None] * 12 + [x], "kept[12]"),
        (lambda x: {"a": ({3: x},)}, "kept['a'][0][3]"),
        (lambda x: {object(): x}, "list(kept.values())[0]"),
        (lambda x: {x: 1}, "list(kept)[0]"),
        (lambda x: {x}, "list(kept)[0]"),
        (lambda x: collections.deque([1, x]), "kept[1]"),
        (lambda x: collections.OrderedDict(key=x), "kept['key']"),
        (lambda x: Pair(1, x), "kept.second"),
        (lambda x: Record(Slotted(x)), "kept.value.value"),
        (lambda x: types.SimpleNamespace(state=x), "kept.state"),
        (closure, "inspect.getclosurevars(kept).nonlocals['value']"),
        (lambda x: lambda y=x: y, "inspect.signature(kept).parameters['y'].default"),
        (lambda x: functools.partial(print, x), "kept.args[0]"),
        (lambda x: Record(x).__eq__, "kept.__self__.value"),
        (lambda x: iter([x]), "gc.get_referents(kept)[0][0]"),
        (generator, "kept.gi_frame.f_locals['value']"),
        (caught, "kept.__traceback__.tb_frame.f_locals['value']"),
        (in_a_module, "kept.rnn[1].hidden"),
        (on_a_tensor, "kept.extra"),
        (in_an_object_array, "kept.flat[2].value"),
        (lambda x: type("Holder", (), {"shared": x, "__module__": __name__}), "kept.shared"),
        (lambda x: type("Holder", (), {"shared": x, "__module__": __name__})(), "type(kept).shared"),
        (lambda x: in_an_object_array(x)[:1], "kept.base.flat[2].value"),
        (in_an_unlisted_module, "kept.table"),
        (among_plain_data, "kept[300][1]['ids'][1]"),
    ],
)
def test_a_holder_is_a_path_that_can_be_typed(wrap, path):
    kept = wrap(marked())
    holder = holder_of()
    assert holder.path == path and holder.scope == "test_a_holder_is_a_path_that_can_be_typed()"
    assert eval(holder.path, {"kept": kept, "gc": gc, "inspect": inspect}).nbytes == SIZE


def test_globals_come_before_locals(monkeypatch):
    alias = marked()
    monkeypatch.setitem(globals(), "__lasting", [alias])
    assert str(holder_of()) == f"{__name__}.__lasting[0]"


def test_plain_data_does_not_use_up_the_search(monkeypatch):
    monkeypatch.setattr(walk, "MAX_OBJECTS", 20_000)
    rows = [[(str(place), place) for place in range(30_000)], Record(Record(marked()))]
    assert holder_of().path == "rows[1].value.value"
    del rows


def test_another_threads_variable():
    made, done = threading.Event(), threading.Event()

    def work():
        batch = marked()
        made.set()
        done.wait()
        del batch

    thread = threading.Thread(target=work)
    thread.start()
    made.wait()
    try:
        assert holder_of().path == "batch" and holder_of().scope.endswith(".work()")
    finally:
        done.set()
        thread.join()


def test_a_pool_works_for_the_line_that_waits_for_it():
    with ThreadPoolExecutor(1) as pool:
        tensor, line = pool.submit(torch.empty, SIZE // 4).result(), line_here()
    assert holder_of(tensor.nbytes).line.endswith(line)


def test_a_view_and_an_array_hold_the_whole_storage():
    corner, array = marked()[:1], torch.empty(SIZE // 2)[:3].numpy()
    assert (holder_of().path, holder_of(2 * SIZE).path) == ("corner", "array")
    del corner, array


def test_memory_that_came_back_from_numpy_is_held_by_the_graph():
    result = (torch.from_numpy(marked().numpy()) * torch.ones(1, requires_grad=True)).sum()
    assert holder_of(SIZE + 2 * 64).path == "result"
    del result


def test_like_holders_are_one_row_unless_one_stands_out():
    rows = [torch.empty(1024) for _ in range(50)]
    rows[12] = marked()
    assert holder_of().path == "rows[12]"
    assert str(holder_of(49 * 4096)).startswith("rows[0] and 48 like it")


def test_memory_is_held_through_the_graph():
    weight = torch.ones(1, requires_grad=True)
    results, line = [(marked() * weight).sum()], line_here()
    holder = holder_of(SIZE + 64)
    assert (holder.path, holder.in_history) == ("results[0]", SIZE)
    assert line not in holder.line  # The line that made the memory, which is inside `marked`.
    results[0] = results[0].detach()
    assert all(holder.bytes < SIZE for holder in memory.explain().by_holder if holder.path.startswith("results"))


def test_what_a_function_keeps_on_its_context_is_in_the_graph():
    class Keeps(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.table = marked()
            return x + 1

    result = Keeps.apply(torch.ones(1, requires_grad=True))
    assert holder_of(SIZE + 2 * 64).path == "result"  # With itself, and the leaf.
    del result


def test_kinds_modules_and_lines_add_up_to_the_statistics():
    before = memory.explain()
    model, built = nn.Sequential(nn.Linear(512, 256, bias=False), nn.Tanh()), line_here()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(8, 512)).sum().backward()
    optimizer.step()
    loss, ran = model(torch.ones(64, 512)).sum(), line_here()
    after = memory.explain()

    weight, inputs, outputs = 512 * 256 * 4, 64 * 512 * 4, 64 * 256 * 4
    grown = {kind: size - before.by_kind[kind] for kind, size in after.by_kind.items()}
    assert grown.pop("other") in range(64, 4096)  # The loss, and the generator's state if this is its first use.
    assert grown == {
        "weights": weight,
        "gradients": weight,
        "optimizer state": 2 * weight + 64,
        "saved for backward": inputs + outputs,
    }
    assert (after.by_module["model[0]"], after.by_module["model[1]"]) == (4 * weight + 64, outputs)
    lines = {line.rpartition("/")[2]: size for line, size in after.by_line.items()}
    assert lines[built] in range(weight, weight + 4096) and lines[ran] == inputs + outputs + loss.nbytes + 60
    tables = after.by_kind, after.by_module, after.by_line
    totals = {sum(table.values()) for table in tables} | {sum(holder.bytes for holder in after.by_holder)}
    assert totals == {after.total} == {memory.stats().allocated}


def test_evicted_memory_is_told_apart(books):
    with books.cap(4 * SIZE):
        x = torch.ones(SIZE // 4, requires_grad=True)
        y = functools.reduce(lambda y, _: y.sin(), range(10), x)
        explanation = memory.explain()
        assert explanation.total == memory.stats().allocated
        assert explanation.evicted >= 7 * SIZE and "evicted" in str(explanation)
        del y


def test_garbage_is_counted_and_not_collected():
    gc.disable()
    try:
        cycle = [marked()]
        cycle.append(cycle)
        alive = weakref.ref(cycle[0])
        del cycle
        assert any(each.bytes >= SIZE and "cycle" in each.path for each in memory.explain().by_holder)
        assert alive() is not None
    finally:
        gc.enable()
        gc.collect()


def test_looking_keeps_nothing_alive():
    gc.disable()
    try:
        local = marked().requires_grad_().exp()
        suspended = generator(marked())
        alive = [weakref.ref(local), weakref.ref(local.grad_fn), weakref.ref(suspended)]
        explanation = memory.explain()
        del local, suspended
        assert [reference() for reference in alive] == [None] * 3
        assert explanation.total >= 3 * SIZE
    finally:
        gc.enable()


def test_looking_leaves_locals_and_debuggers_alone():
    held, variables = 5, locals()
    memory.explain()
    assert variables["held"] == held
    code = "def f():\n    x = [1]\n    breakpoint()\n    print('still', x)\nimport rushlight\nf()"
    typed = "rushlight.memory.explain()\nup\nrushlight.memory.explain()\ncontinue\n"
    result = subprocess.run([sys.executable, "-c", code], input=typed, capture_output=True, text=True)
    assert "is in use on cpu" in result.stdout and "still [1]" in result.stdout, result.stderr


@pytest.mark.parametrize(("install", "installed"), [(sys.settrace, sys.gettrace), (sys.setprofile, sys.getprofile)])
def test_looking_from_a_trace_function_unbinds_no_variable(install, installed):
    def traced(number):
        return number + 1

    def hook(frame, event, argument):
        if event == "call" and frame.f_code is traced.__code__:
            totals.append(memory.explain().total)

    totals, earlier = [], installed()
    install(hook)
    try:
        assert traced(1) == 2
    finally:
        install(earlier)
    assert len(totals) == 1


def test_looking_runs_none_of_the_users_code():
    calls = []

    def spy(name):
        def method(self, *args):
            calls.append(name)
            raise AssertionError(name)

        return method

    names = "getattribute getattr eq repr str len iter bool getitem dir contains instancecheck subclasscheck"
    methods = {f"__{name}__": spy(name) for name in names.split()}
    properties = {name: property(spy(name)) for name in ("__class__", "__dict__", "items", "values", "maxlen")}
    Meta = type("Meta", (type,), {name: methods[name] for name in ("__eq__", "__repr__")} | {"__hash__": spy("hash")})

    def hostile(base):
        return Meta("Hostile", (base,), methods | properties | {"__hash__": lambda self: 1})

    kept = [hostile(list)([marked()]), hostile(dict)(a=torch.empty(SIZE // 2)), hostile(object)(), hostile(Exception)()]
    kept += [{hostile(str)("key"): torch.empty(SIZE)}, np.zeros(2).view(type("Array", (np.ndarray,), methods))]
    model = nn.Linear(2, 2)
    model.__class__ = type("Model", (nn.Linear,), methods)
    tensor = torch.zeros(2)
    tensor.__class__ = type("Spying", (torch.Tensor,), {"__slots__": (), "__getattribute__": spy("tensor")})
    calls.clear()
    paths = [holder_of(size * SIZE).path for size in (1, 2, 4)]
    assert not calls and paths == ["kept[0][0]", "kept[1]['a']", "list(kept[4].values())[0]"]


def test_a_long_chain_needs_no_recursion():
    chain = marked()
    for _ in range(5000):
        chain = Record(chain)
    path = holder_of().path
    assert path.startswith("chain.value") and "..." in path and len(path) < 200
    while isinstance(chain, Record):
        chain = chain.value


def test_a_linked_list_of_tensors_takes_linear_work(monkeypatch):
    chain, climbed, lineage = None, [], paths.Path.lineage
    for place in range(1000):
        chain = [chain, torch.empty(1)] if place % 2 else Pair(chain, torch.empty(1))
    monkeypatch.setattr(paths.Path, "lineage", lambda path: climbed.append(len(steps := lineage(path))) or steps)
    assert sum(holder.path.startswith("chain") for holder in memory.explain().by_holder) == 1000
    assert sum(climbed) < 50 * 1000


def test_names_stay_text():
    kept = {"<script>\x1b[2J": marked()}
    explanation = memory.explain()
    assert "\x1b" not in str(explanation) and "<script>" in str(explanation) and repr(explanation) == str(explanation)
    assert "<script>" not in explanation._repr_html_() and "&lt;script&gt;" in explanation._repr_html_()
    del kept


def test_an_unknown_device():
    with pytest.raises(ValueError, match="no device 'mps'"):
        memory.explain("mps")


def shortage(books, program, size=12 * SIZE):
    """The message alone, since the error's traceback would hold the program's tensors."""
    with books.cap(size):
        try:
            program()
        except memory.OutOfMemoryError as error:
            return str(error)
    raise AssertionError("the program fitted")


@pytest.fixture
def mistakes_stand_out(books):
    if memory.stats().allocated > 12 * SIZE:
        pytest.fail("other tests have left so many tensors that they would be the likely cause")
    return books


def test_the_error_blames_a_pile_of_history(mistakes_stand_out):
    def program():
        layer, outputs = nn.Linear(1024, 1), []
        while True:
            output = layer(torch.from_numpy(np.ones((256, 1024), np.float32)).clone()).mean()
            output.backward(retain_graph=True)
            outputs.append(output * 1)

    line = line_here(-2)
    message = shortage(mistakes_stand_out, program)
    assert re.search(
        rf"Likely cause: `outputs` in .*program\(\) keeps the history of .*{line}.\nFix: .*detach", message
    )


def test_the_error_blames_small_views(mistakes_stand_out):
    def program():
        firsts = []
        while True:
            firsts.append(marked()[0])

    assert re.search(r"Likely cause: `firsts` .* has views .*\nFix: .*clone", shortage(mistakes_stand_out, program))


def test_the_error_blames_a_retry_inside_except(mistakes_stand_out):
    def attempt(count):
        activations = [marked() for _ in range(count)]
        activations.append(torch.empty(SIZE))

    def program():
        try:
            attempt(10)
        except memory.OutOfMemoryError:
            attempt(5)

    assert re.search(
        r"Likely cause: the traceback .*\nFix: .*after the `except`", shortage(mistakes_stand_out, program)
    )


def test_after_a_slow_search_errors_look_only_near_the_variables(mistakes_stand_out, monkeypatch):
    def program():
        far = functools.reduce(lambda chain, _: [chain], range(30_000), marked())
        near = [marked() for _ in range(2)]
        torch.empty(3 * SIZE)
        del far, near

    monkeypatch.setattr("rushlight.diagnose.shortage._SLOW_SECONDS", 0)
    monkeypatch.setattr("rushlight.diagnose.shortage._Pace.brief_until", 0)
    first, second = (shortage(mistakes_stand_out, program) for _ in range(2))
    assert "far[0]" in first and "far[0]" not in second and "near[" in second


def test_the_error_blames_the_model(mistakes_stand_out):
    def program():
        model = nn.ParameterList(nn.Parameter(marked()) for _ in range(4))
        sum(each.sum() for each in model).backward()
        torch.optim.Adam(model.parameters()).step()

    assert "Likely cause: weights, gradients and optimizer state" in shortage(mistakes_stand_out, program)


def test_the_error_blames_one_huge_request(books):
    message, line = shortage(books, lambda: torch.ones(50_000, 1) + torch.ones(50_000)), line_here()
    assert re.search(rf"Likely cause: one operation, at \S*{line}, needs 9.3 GiB.*\nFix: .*broadcast", message)


def test_the_error_blames_the_largest_holder(mistakes_stand_out):
    def program():
        batches = []
        while True:
            batches.append(marked())

    assert re.search(r"Likely cause: batches\[0\] and 11 like it", shortage(mistakes_stand_out, program))


def test_a_bug_in_the_explanation_leaves_the_error_its_type(books, monkeypatch):
    monkeypatch.setattr(roots, "walk_program", lambda brief: 1 / 0)
    assert "ZeroDivisionError" in shortage(books, lambda: torch.ones(2**40))


def test_a_second_backward_names_where_the_node_was_made_and_freed():
    loss, made = torch.ones(2, requires_grad=True).exp().sum(), line_here()
    _, freed = loss.backward(), line_here()
    with pytest.raises(
        RuntimeError, match=rf"second time: ExpBackward0 was made at \S*{made}.*pass at \S*{freed}"
    ) as e:
        loss.backward()
    assert "carries" not in str(e.value)


def test_a_second_backward_names_the_tensor_that_links_two_steps():
    inner = torch.ones(2, requires_grad=True).exp()
    state, carried = inner + 1, line_here()
    state.sum().backward()
    loss, used = (state * 2).sum(), line_here()
    with pytest.raises(
        RuntimeError, match=rf"made at \S*{carried} carries the old graph into the new one at \S*{used}"
    ):
        loss.backward()


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        x.numpy()[:] *= 2
        return x


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.__setitem__(0, 1),
        lambda x: x.detach()[1:].zero_(),
        lambda x: x.t_(),
        lambda x: x.resize_(1, 4),
        lambda x: x.set_(torch.ones(2, 2)),
        lambda x: torch.add(x, 1, out=x),
        lambda x: Doubles.apply(x),
    ],
)
def test_an_overwritten_value_names_both_lines(write):
    x = torch.ones(2, 2)
    loss, saved = (x * torch.ones(2, 2, requires_grad=True)).sum(), line_here()
    write(x)
    lines = rf"saved at \S*{saved}, and last overwritten at \S*test_explain.py:{write.__code__.co_firstlineno}\."
    with pytest.raises(RuntimeError, match=lines):
        loss.backward()


@pytest.mark.parametrize(
    ("file", "is_users"), [("site-packages/any/code.py", False), ("library/code.py", False), ("mine/code.py", True)]
)
def test_lines_of_installed_libraries_are_not_the_users(file, is_users, tmp_path, monkeypatch):
    (tmp_path / "library-1.0.dist-info").mkdir()
    (tmp_path / "library-1.0.dist-info/RECORD").write_text("library/code.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"torch": torch}
    exec(compile("def make(size): return torch.empty(size)", str(tmp_path / file), "exec"), namespace)
    kept, line = namespace["make"](SIZE // 4), line_here()
    assert holder_of().line.endswith("code.py:1" if is_users else line)
    del kept


def test_lines_are_known_after_the_working_directory_has_gone(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend("")
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    namespace = {"torch": torch, "size": SIZE // 4}
    exec(compile("kept = torch.empty(size)", "relative.py", "exec"), namespace)
    assert holder_of().line == "relative.py:1"


def spilled_to(explanation, path):
    return sum(holder.bytes for holder in explanation.spilled_by_holder if holder.path.startswith(path))


def test_spilled_memory_has_holders_and_is_not_read_back(books, spilling):
    with books.cap(3 * SIZE):
        weights = [nn.Parameter(marked()) for _ in range(10)]
        before = memory.stats()
        explanation = memory.explain()
        assert memory.stats() == before and explanation.total == before.allocated
        out = SIZE * sum(each._storage.value.buffer is None for each in weights)
        assert spilled_to(explanation, "weights[") == out >= 7 * SIZE
        assert sum(explanation.spilled_by_kind.values()) == explanation.spilled <= explanation.evicted
        assert explanation.spilled_by_kind["weights"] >= out and f"spilled to {spilling}" in str(explanation)


def error_of(work):
    with pytest.raises(torch.OutOfMemoryError) as caught:
        work()
    return str(caught.value)


def test_a_leak_that_fills_the_store_is_the_cause(books, spilling):
    weight, batch, losses = torch.ones(1, requires_grad=True), np.ones(SIZE // 4, np.float32), []
    memory.set_spill(spilling, 12 * SIZE)
    with books.cap(4 * SIZE):
        message = error_of(lambda: [losses.append((weight * torch.tensor(batch)).sum()) for _ in range(30)])
    assert re.search(r"Spilled: .*\n +3\d\.\d MiB  losses\[", message), message
    assert "Likely cause: `losses`" in message


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: torch.ones(2 * SIZE), "one operation"),
        (lambda: torch.cat([marked(), marked(), marked()]), "one operation"),
        (lambda: [marked().numpy() for _ in range(9)], "since NumPy or data_ptr()"),
    ],
)
def test_what_can_be_spilled_is_not_blamed(books, spilling, work, cause):
    with books.cap(5 * SIZE):
        weights = [nn.Parameter(marked()) for _ in range(6)]
        kept = []
        message = error_of(lambda: kept.append(work()))
    assert cause in message.partition("Likely cause")[2] and weights
