"""`DistributedDataParallel`: one replica of a module in each process, kept equal by averaging their gradients."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rushlight import distributed as dist
from rushlight.core import devices
from rushlight.core.modes import is_grad_enabled
from rushlight.cuda.selection import Device, existing
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook
from rushlight.distributed.algorithms.packing import GradBucket, broadcast_all
from rushlight.nn.modules.batchnorm import SyncBatchNorm
from rushlight.nn.modules.module import Module
from rushlight.nn.parallel.reducer import Options, Reducer
from rushlight.nn.parallel.starting import start_alike
from rushlight.nn.parallel.uneven import Shadow, agree_on_iteration
from rushlight.nn.parameter import is_lazy
from rushlight.tensor import Tensor
from rushlight.utils._containers import map_tensors, tensors_in

__all__ = ["DistributedDataParallel"]

_NAME = "DistributedDataParallel"
_DEFAULT_CAP_MB = 25


class DistributedDataParallel(Module, Joinable):
    """Gives every rank the first rank's weights, and from then on averages their gradients during backward.

    Gradients are reduced where they lie, and only small ones are packed. So `gradient_as_bucket_view` and
    `batched_grad_copy` have nothing to save, and `bucket_cap_mb` bounds the bytes in flight. `check_reduction`,
    `output_device` and `dim` have no effect with one device for each process, as in PyTorch.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: dist.ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Sequence[tuple[str, Tensor]] | None = None,
        param_to_hook_all_reduce: Tensor | None = None,
        mixed_precision: object = None,
        device_mesh: object = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[float] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        _refuse(mixed_precision, "mixed_precision", "use autocast, and a communication hook such as bf16_compress_hook")
        _refuse(device_mesh, "device_mesh", "pass a process_group")
        for given in (delay_all_reduce_named_params, param_to_hook_all_reduce):
            _refuse(given, "delay_all_reduce_named_params", "buckets leave in the order that backward fills them")
        self.process_group = _member_of(process_group)
        self.module = module
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self._place(device_ids, output_device)

        self.dim, self.static_graph, self.find_unused_parameters = dim, static_graph, find_unused_parameters
        self.gradient_as_bucket_view, self.batched_grad_copy = gradient_as_bucket_view, batched_grad_copy
        self.skip_all_reduce_unused_params = skip_all_reduce_unused_params
        self.bucket_bytes_cap = int((_DEFAULT_CAP_MB if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.bucket_bytes_cap_list = [int(each * 2**20) for each in bucket_cap_mb_list or ()]
        if min([self.bucket_bytes_cap, *self.bucket_bytes_cap_list]) < 0:
            raise ValueError(f"{_NAME}: a bucket's cap cannot be negative, as in {bucket_cap_mb_list or bucket_cap_mb}")
        syncs_buffers = broadcast_buffers is None or bool(broadcast_buffers)
        self.forward_sync_buffers = syncs_buffers if forward_sync_buffers is None else forward_sync_buffers
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._divides_by_world_size = True

        if init_sync:
            state = self._kept(module.named_parameters())
            if syncs_buffers or forward_sync_buffers is not None:
                state |= self._kept(module.named_buffers())
            start_alike(state, self.process_group)
        self._start_reducer()

    def _kept(self, named: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
        return {name: each for name, each in named if name not in self.parameters_to_ignore}

    def _place(self, device_ids: Sequence[Device] | None, output_device: Device) -> None:
        parameters = self._kept(self.module.named_parameters()).values()
        if not any(each.requires_grad for each in parameters):
            raise RuntimeError(f"{_NAME} is not needed when a module has no parameter that requires a gradient")
        if any(map(is_lazy, parameters)):
            raise RuntimeError(f"{_NAME}: the module has uninitialized parameters; run one forward pass first")
        if device_ids is not None and len(device_ids) > 1:
            raise ValueError(f"{_NAME}: device_ids can only be None or contain a single element, not {device_ids}")
        places = list(dict.fromkeys(each.device for each in parameters))
        if len({place.type for place in places}) > 1:
            raise ValueError(f"{_NAME}: the parameters must be on one type of device, but are on {places}")
        self.device, self.device_type, self.is_multi_device_module = places[0], places[0].type, len(places) > 1
        if device_ids and (self.device_type == "cpu" or self.is_multi_device_module):
            raise ValueError(
                f"{_NAME}: device_ids only works with a module on one CUDA device, but it is {device_ids} and the "
                f"parameters are on {places}"
            )
        self.device_ids = [existing(device_ids[0])] if device_ids else None
        self.output_device = self.device_ids and (self.device_ids[0] if output_device is None else output_device)

    def _start_reducer(self) -> None:
        parameters = self._kept(self.module.named_parameters())
        self._frozen = {name: each for name, each in parameters.items() if not each.requires_grad}
        options = Options(
            caps=self.bucket_bytes_cap_list or [self.bucket_bytes_cap],
            allows_unused=self.find_unused_parameters,
            skips_unused=self.skip_all_reduce_unused_params,
            is_static=self.static_graph,
            shares_group=bool(self._synchronized_layers()),
        )
        trained = {name: each for name, each in parameters.items() if each.requires_grad}
        self.reducer = Reducer(trained, self.process_group, options)
        self._has_buffers = bool(self._kept(self.module.named_buffers()))

    def _synchronized_layers(self) -> list[SyncBatchNorm]:
        return [each for each in self.module.modules() if isinstance(each, SyncBatchNorm)]

    @property
    def broadcast_buffers(self) -> bool:
        """The older name of `forward_sync_buffers`."""
        return self.forward_sync_buffers

    @broadcast_buffers.setter
    def broadcast_buffers(self, value: bool) -> None:
        self.forward_sync_buffers = value

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        syncs = is_grad_enabled() and self.require_backward_grad_sync
        if is_grad_enabled():
            self.reducer.check_last_iteration()
            self._warn_of_thawed()
        if self._join_context is not None:
            Join.notify_join_context(self)
            agree_on_iteration(self, is_training=True, syncs=syncs)
        elif self.will_sync_module_buffers():
            self._sync_buffers(0)
        if self.device_ids:
            place = devices.device("cuda", self.device_ids[0])
            inputs, kwargs = map_tensors(lambda each: each.to(place), (inputs, kwargs))
        output = self.module(*inputs, **kwargs)
        self.require_forward_param_sync = syncs
        if syncs:
            self.reducer.arm(tensors_in(output))
        return output

    def will_sync_module_buffers(self) -> bool:
        return self.require_forward_param_sync and self.forward_sync_buffers and self._has_buffers

    def _sync_buffers(self, source: int) -> None:
        # They are looked up each time, since a module may assign new ones.
        broadcast_all(list(self._kept(self.module.named_buffers()).values()), source, self.process_group)

    def _warn_of_thawed(self) -> None:
        for name in [name for name, each in self._frozen.items() if each._requires_grad]:
            del self._frozen[name]
            warnings.warn(
                f"{_NAME}: {name} was frozen when the module was wrapped, so its gradient is not averaged and the "
                "ranks will drift apart. Wrap the module again after unfreezing",
                stacklevel=5,
            )

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of the forward passes inside only accumulate. The next pass outside averages the whole."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def register_comm_hook(self, state: object, hook: Callable[[Any, GradBucket], Any]) -> None:
        """In place of averaging, call `hook(state, bucket)`. It returns a future of the bucket's new contents."""
        if not callable(hook):
            raise TypeError(f"register_comm_hook: the hook must be callable, but is a {type(hook).__name__}")
        if self.reducer.hook is not None:
            raise RuntimeError("register_comm_hook can only be called once")
        self.reducer.hook = functools.partial(hook, state)

    def _set_static_graph(self) -> None:
        hook, self.static_graph = self.reducer.hook, True
        self._start_reducer()
        self.reducer.hook = hook

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(module: Module, params_and_buffers_to_ignore: list[str]) -> None:
        vars(module)["_ddp_params_and_buffers_to_ignore"] = params_and_buffers_to_ignore

    def join(
        self, divide_by_initial_world_size: bool = True, enable: bool = True, throw_on_early_termination: bool = False
    ) -> Join:
        """Wrap the training loop in this if ranks have different numbers of batches."""
        return Join(
            [self], enable, throw_on_early_termination, divide_by_initial_world_size=divide_by_initial_world_size
        )

    def join_hook(self, **kwargs: Any) -> JoinHook:
        self._divides_by_world_size = kwargs.get("divide_by_initial_world_size", True)
        return Shadow(self)

    @property
    def join_device(self) -> devices.device:
        return self.device

    @property
    def join_process_group(self) -> dist.ProcessGroup:
        return self.process_group

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group is not dist.group.WORLD:
            raise RuntimeError(f"{_NAME} can be pickled or copied only with the default process group")
        return {
            key: value for key, value in vars(self).items() if key not in ("process_group", "reducer", "_join_context")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.process_group = _member_of(None)
        self._start_reducer()


def _refuse(given: object, name: str, advice: str) -> None:
    if given is not None:
        raise NotImplementedError(f"{_NAME}: Rushlight does not have {name}; {advice}")


def _member_of(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if dist.get_rank(group) < 0:  # With no default group, this raises.
        raise ValueError(f"{_NAME}: this process is not in the process_group")
    found = dist.group.WORLD if group is None else group
    assert found is not None
    return found
