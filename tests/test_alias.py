"""`rushlight.install()`. It changes the interpreter for good, so each test starts its own."""

import operator
import sys
import textwrap

import pytest
from processes import succeed
from torch.torch_version import TorchVersion as Reference

from rushlight.compat.version import TorchVersion


def output_of(code):
    return succeed(sys.executable, "-c", "import rushlight\n" + textwrap.dedent(code)).stdout


def test_torch_names_give_the_same_objects():
    code = """
        import importlib.util, sys
        rushlight.install()
        rushlight.install()
        import torch.nn.functional as F
        import torch
        from torch.optim.optimizer import Optimizer
        from torch.utils.checkpoint import checkpoint
        assert torch is rushlight and F is rushlight.nn.functional and Optimizer is rushlight.optim.Optimizer
        assert checkpoint is sys.modules["rushlight.utils.checkpoint"].checkpoint
        assert F.__spec__.name == F.__name__ == "rushlight.nn.functional"
        assert importlib.util.find_spec("torch.nn.init") and not importlib.util.find_spec("torch.nothing")
        aliases = [name for name in sys.modules if name.split(".")[0] == "torch"]
        assert all(sys.modules[name] is sys.modules["rushlight" + name[5:]] for name in aliases)
        print(torch.__version__)
    """
    assert output_of(code).startswith("2.13.0+rushlight.")


def test_what_loads_on_first_use_is_listed_and_complete():
    code = """
        import sys
        assert not {"rushlight.nn", "rushlight.optim", "rushlight.serialization"} & set(sys.modules)
        assert {"nn", "optim", "load", "save"} <= set(dir(rushlight)) & set(rushlight.__all__)
        class Marked(rushlight.Tensor):
            __torch_function__ = classmethod(lambda cls, function, *rest: function.__name__)
        marked = rushlight.ones(1).as_subclass(Marked)
        assert rushlight.nn.functional.gelu(marked) == "gelu"
        from rushlight.nn.parallel import DistributedDataParallel
        from rushlight import *
        assert save is rushlight.serialization.save
    """
    output_of(code)


def test_what_is_missing_is_named():
    code = """
        rushlight.install()
        import torch
        for line in "import torch.nn.nothing", "import torch.tensor", "torch.nothing", "torch.nn.functional.nothing":
            try:
                exec(line)
            except (ModuleNotFoundError, AttributeError) as error:
                print(type(error).__name__, error)
        assert not hasattr(torch, "nothing") and torch.tensor(1).item() == 1
    """
    assert output_of(code).splitlines() == [
        "ModuleNotFoundError No module named 'torch.nn.nothing': Rushlight lacks it",
        "ModuleNotFoundError No module named 'torch.tensor': Rushlight lacks it",
        "AttributeError module 'rushlight' has no attribute 'nothing': Rushlight lacks torch.nothing",
        "AttributeError module 'rushlight.nn.functional' has no attribute 'nothing': "
        "Rushlight lacks torch.nn.functional.nothing",
    ]


def test_libraries_find_the_version_in_the_metadata():
    code = """
        rushlight.install()
        import importlib.metadata, torch.backends.cudnn, torch.fx
        torch.fx.node.Target
        from torch.fx.node import Node
        print(importlib.metadata.version("torch") == torch.__version__, Node)
    """
    assert output_of(code) == "True <torch.fx.node.Node, which Rushlight lacks>\n"


def test_it_is_too_late_once_pytorch_is_imported():
    import rushlight

    with pytest.raises(RuntimeError, match="PyTorch is already imported"):
        rushlight.install()


@pytest.mark.parametrize("other", ["2.2", "2.13", "2.13.0", "2.13.0a0", "2.13.1", "10.0", "1.9.0+cu111", (2, 4), (3,)])
@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge, operator.eq])
def test_the_version_compares_as_a_version(compare, other):
    text = "2.13.0+rushlight.0.1.0"
    assert compare(TorchVersion(text), other) == compare(Reference(text), other)
    assert compare(other, TorchVersion(text)) == compare(other, Reference(text))
