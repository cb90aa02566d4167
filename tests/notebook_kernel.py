"""A real Jupyter kernel, for the tests of notebooks."""

import contextlib
import os
import re
import sys
import tempfile

import nbformat
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient import NotebookClient


class _Manager(KernelManager):
    """It starts this interpreter, whatever kernels the machine has installed."""

    kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])


class Cell:
    def __init__(self, cell):
        self.number, self._outputs = cell.execution_count, cell.outputs

    def stream(self, name):
        return "".join(each.text for each in self._outputs if each.get("name") == name)

    def shown(self, kind="text/plain"):
        return "".join(each.data.get(kind, "") for each in self._outputs if "data" in each)

    @property
    def error(self):
        """The traceback as it is shown, without its colours."""
        text = "\n".join(line for each in self._outputs for line in each.get("traceback", ()))
        return re.sub(r"\x1b\[[0-9;]*m", "", text)


@contextlib.contextmanager
def kernel(folder):
    """Gives a function that runs one cell. It must raise if `fails`, and must not otherwise."""
    with tempfile.TemporaryDirectory() as own:  # A socket's path must be short.
        manager = _Manager(transport="ipc", ip=os.path.join(own, "k"), connection_file=os.path.join(own, "k.json"))
        client = NotebookClient(nbformat.v4.new_notebook(), manager, allow_errors=True, timeout=300)

        def run(source, fails=False):
            client.nb.cells.append(nbformat.v4.new_code_cell(source))
            cell = Cell(client.execute_cell(client.nb.cells[-1], len(client.nb.cells) - 1))
            assert bool(cell.error) == fails, cell.error
            return cell

        with client.setup_kernel(cwd=str(folder), env=os.environ | {"IPYTHONDIR": own}, cleanup_kc=True):
            yield run
