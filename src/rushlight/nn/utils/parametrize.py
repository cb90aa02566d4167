"""Compute a module's tensor from others whenever it is read, as a way to constrain it."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from rushlight.core.modes import no_grad
from rushlight.nn.modules.container import ModuleDict, ModuleList
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensor import Tensor

Layer = TypeVar("Layer", bound=Module)


class _Cache(threading.local):
    values: dict[ParametrizationList, Tensor] | None = None


_cache = _Cache()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside, each parametrized tensor is computed once."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


class ParametrizationList(ModuleList):
    """The functions that make one tensor, and what they start from: `original`, or `original0` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList requires one or more modules")
        super().__init__(modules)
        self.unsafe, wanted = unsafe, original.detach()
        sources = self._sources_of(original, required=False)
        self.is_tensor = isinstance(sources, Tensor)
        self.ntensors = 1 if self.is_tensor else len(sources)
        if self.is_tensor:  # The same object, so that an optimizer that has it goes on working.
            original.data = sources.detach()
            sources = [original]
        elif isinstance(original, Parameter):
            sources = [Parameter(source, original.requires_grad) for source in sources]
        register: Any = self.register_parameter if isinstance(original, Parameter) else self.register_buffer
        for name, source in zip(self._source_names(), sources, strict=True):
            register(name, source)
        if not unsafe:
            _require_alike(self(), wanted)

    def _source_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{index}" for index in range(self.ntensors)]

    @no_grad()
    def _sources_of(self, value: Any, required: bool) -> Any:
        """Unless an inverse is `required`, a function that has none counts as the identity."""
        for module in reversed(list(self)):
            if hasattr(module, "right_inverse"):
                with contextlib.suppress(*() if required else (NotImplementedError,)):
                    value = module.right_inverse(value)
            elif required:
                raise RuntimeError(f"parametrization {module._get_name()} does not implement right_inverse")
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the result is `value`."""
        sources = self._sources_of(value, required=True)
        for name, source in zip(self._source_names(), [sources] if self.is_tensor else sources, strict=True):
            getattr(self, name).data = source.detach()

    def forward(self) -> Tensor:
        first, *rest = self
        value: Tensor = first(*(getattr(self, name) for name in self._source_names()))
        for module in rest:
            value = module(value)
        return value


def register_parametrization(
    module: Layer, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Layer:
    """Make `module.<tensor_name>` be `parametrization` of what it was. Unless `unsafe`, it must keep its shape."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            present = getattr(module, tensor_name)
            _require_alike(parametrization(present), present)
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    if tensor_name not in module._parameters and tensor_name not in module._buffers:
        raise ValueError(f"{module._get_name()} does not have a parameter or a buffer with name '{tensor_name}'")
    functions = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        # A property belongs to a class, so the module gets a class of its own.
        members = {"__deepcopy__": _deep_copy, "__getstate__": _refuse_pickling}
        module.__class__ = type(f"Parametrized{type(module).__name__}", (type(module),), members)
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    setattr(type(module), tensor_name, _property_for(tensor_name))
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    table = getattr(module, "parametrizations", None)
    return isinstance(table, ModuleDict) and (len(table) > 0 if tensor_name is None else tensor_name in table)


def type_before_parametrizations(module: Module) -> type:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def remove_parametrizations(module: Layer, tensor_name: str, leave_parametrized: bool = True) -> Layer:
    """Make the tensor a plain one again, with its present value or else the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{module._get_name()} does not have a parametrization on {tensor_name}")
    functions = module.parametrizations[tensor_name]
    if functions.is_tensor:
        tensor = functions.original
        if leave_parametrized:
            tensor.data = getattr(module, tensor_name).detach()
    elif leave_parametrized:
        tensor = getattr(module, tensor_name)
        tensor = Parameter(tensor, functions.original0.requires_grad) if functions._parameters else tensor.detach()
    else:
        raise ValueError(f"Cannot leave {tensor_name} unparametrized: it is made of {functions.ntensors} tensors")
    base = type_before_parametrizations(module)
    del module.parametrizations[tensor_name]
    delattr(type(module), tensor_name)
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = base
    if isinstance(tensor, Parameter):
        module.register_parameter(tensor_name, tensor)
    else:
        module.register_buffer(tensor_name, tensor)
    return module


def _property_for(name: str) -> property:
    def get(module: Module) -> Any:
        functions, values = module.parametrizations[name], _cache.values
        if values is None:
            return functions()
        if functions not in values:
            values[functions] = functions()
        return values[functions]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    """With a class of its own, so that removing one's parametrization leaves the other's."""
    cls = type(module)
    made: Module = object.__new__(type(cls.__name__, cls.__bases__, dict(vars(cls))))
    memo[id(module)] = made
    vars(made).update(copy.deepcopy(vars(module), memo))
    return made


def _refuse_pickling(module: Module) -> NoReturn:
    raise RuntimeError(f"{module._get_name()}: a parametrized module can be saved only through its state_dict()")


def _require_alike(result: object, tensor: Tensor) -> None:
    if not isinstance(result, Tensor) or (result.shape, result.dtype) != (tensor.shape, tensor.dtype):
        found = f"{tuple(result.shape)} and {result.dtype}" if isinstance(result, Tensor) else type(result).__name__
        raise ValueError(
            f"a parametrization may not change the shape or dtype, {tuple(tensor.shape)} and {tensor.dtype}, unless "
            f"unsafe=True, but it gave {found}"
        )
