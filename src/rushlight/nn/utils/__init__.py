"""Tools that work on a model's parameters."""

from rushlight.nn.utils.clip_grad import clip_grad_norm_ as clip_grad_norm_, clip_grad_value_ as clip_grad_value_
