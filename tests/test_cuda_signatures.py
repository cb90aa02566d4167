"""Whatever the simulator's stand-ins accept must be a valid call of the real modules."""

import ast
import inspect
import re
from inspect import Parameter

import pytest
from cuda_simulator import STAND_INS, parts_of
from real_cupy import require

_VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD


def documented_parameters(docstring):
    """From the signature that Cython and pybind11 put first in a docstring. None if there is none."""
    if not (match := re.match(r"\s*[\w.]+\((.*)\)(?: -> .*)?$", docstring or "", re.MULTILINE)):
        return None
    listed = match[1].replace("\\", "")
    while re.search(brackets := r"\([^()]*\)|\[[^][]*\]|<[^<>]*>", listed):
        listed = re.sub(brackets, "_", listed)
    plain = []
    for part in filter(None, map(str.strip, listed.split(","))):
        declaration, has_default, _ = part.partition("=")
        plain.append(declaration.partition(":")[0].split()[-1] + "=None" * bool(has_default))
    try:
        ast.parse(source := f"lambda {', '.join(plain)}: None")
    except SyntaxError:
        return None
    return parameters_of(eval(source))


def parameters_of(function):
    try:
        found = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        found = None
    if found is None or any(each.kind is Parameter.VAR_POSITIONAL for each in found):
        constructor = function.__init__.__doc__ if inspect.isclass(function) else None
        found = documented_parameters(function.__doc__) or documented_parameters(constructor) or found
        if found is None and re.match(r"[\w.]+\(\)", function.__doc__ or ""):
            return []
    return found and [each for each in found if each.name not in ("self", "cls")]


def call_differences(ours, theirs):
    """How a call that suits the parameters `ours` might not suit `theirs`."""
    kinds = {each.kind for each in theirs}
    by_place = [each for each in theirs if each.kind in _POSITIONAL]
    by_name = {each.name: each for each in theirs if each.kind not in (Parameter.POSITIONAL_ONLY, *_VARIADIC)}
    always_given = set()
    for place, each in enumerate(ours):
        if each.kind in _VARIADIC:
            return
        match = by_name.get(each.name)
        if each.kind in _POSITIONAL:
            match = by_place[place] if place < len(by_place) else None
            if not match and Parameter.VAR_POSITIONAL not in kinds:
                yield f"takes no argument {place + 1}, {each.name}"
            elif match and Parameter.POSITIONAL_ONLY not in (each.kind, match.kind) and match.name != each.name:
                yield f"calls its argument {place + 1} {match.name}, not {each.name}"
        elif not match and Parameter.VAR_KEYWORD not in kinds:
            yield f"has no keyword {each.name}"
        if match and each.default is Parameter.empty:
            always_given.add(match.name)
    for each in theirs:
        if each.default is Parameter.empty and each.kind not in _VARIADIC and each.name not in always_given:
            yield f"requires {each.name}"


def differences(name, ours, owner, attribute):
    if not hasattr(owner, attribute):
        yield f"{name} does not exist"
        return
    theirs = getattr(owner, attribute)
    if ours is theirs:
        return
    if isinstance(ours, int | float | str):
        if ours != theirs and attribute != "__version__":
            yield f"{name} is {theirs!r}, not {ours!r}"
        return
    is_ours = getattr(ours, "__module__", "").startswith("cuda_simulator")
    if callable(ours) and is_ours and None not in (both := (parameters_of(ours), parameters_of(theirs))):
        yield from (f"{name} {each}" for each in call_differences(*both))
    if inspect.isclass(ours) and is_ours:
        for member, value in vars(ours).items():
            if not member.startswith("_") and inspect.isfunction(value):
                yield from differences(f"{name}.{member}", value, theirs, member)


# The binding of cuFFT cannot be imported without that library.
@pytest.mark.parametrize("module", [name for name in STAND_INS if name != "cupy.cuda.cufft"])
@pytest.mark.filterwarnings("ignore:\\snccl library could not be loaded")
def test_stand_in_matches(module):
    real = require(module)
    if module == "cupy.cuda.nccl" and not real.available:
        pytest.skip("needs NVIDIA's NCCL library")
    names = [(part, name) for part in parts_of(module) for name in part.__all__]
    assert [each for part, name in names for each in differences(name, getattr(part, name), real, name)] == []


def test_the_bindings_of_cuda_all_have_signatures_to_compare():
    for module in "api.runtime", "api.driver", "libs.nvrtc":
        real = require(f"cupy_backends.cuda.{module}")
        functions = [getattr(real, name) for part in parts_of(real.__name__) for name in part.__all__]
        assert [each for each in functions if callable(each) and parameters_of(each) is None] == []


@pytest.mark.parametrize(
    ("ours", "complaint"),
    [
        (lambda stream, event, flags=0: None, None),
        (lambda stream, event, /: None, None),
        (lambda event, stream: None, "calls its argument 1 stream"),
        (lambda stream, event=0: None, "requires event"),
        (lambda stream, event, flags, more: None, "takes no argument 4"),
        (lambda stream, event, *, flag=0: None, "has no keyword flag"),
    ],
)
def test_differences_are_noticed(ours, complaint):
    theirs = documented_parameters("streamWaitEvent(intptr_t stream, intptr_t event, unsigned int flags=0)\n\nWaits.")
    found = list(call_differences(parameters_of(ours), theirs))
    assert found[0].startswith(complaint) if complaint else not found


def test_error_codes():
    from cuda_simulator import runtime

    real = require("cupy_backends.cuda.api.runtime")
    for status, name in runtime.ERRORS.items():
        assert str(real.CUDARuntimeError(status)).startswith(f"{name}:")
