"""What a plain pickle of PyTorch's tensors calls. `load` finds these without this module."""

from rushlight.serialization import rebuild

_rebuild_tensor = _rebuild_tensor_v2 = rebuild.tensor
_rebuild_tensor_v3 = rebuild.tensor_of_dtype
_rebuild_parameter = rebuild.parameter
_rebuild_parameter_with_state = rebuild.parameter_with_state
