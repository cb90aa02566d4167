"""Counts the arithmetic of a step's matrix products, on PyTorch.

A convolution counts as its direct form, causal attention as half of the full kind, and nothing that is recomputed
counts twice. PyTorch's own counter misses the CPU's attention and LSTM.
"""

from torch.utils._python_dispatch import TorchDispatchMode


def _product(a, b):
    return 2 * a.numel() * b.size(-1)


def _convolution(x, weight, y, transposed):
    return 2 * (x if transposed else y).numel() * weight[0].numel()


def _attention(query, key, causal):
    return (2 if causal else 4) * query.numel() * key.size(-2)


def _recurrence(x, input_weight, hidden_weight):
    return 2 * x[..., 0].numel() * (input_weight.numel() + hidden_weight.numel())


_RULES = {
    "mm": lambda out, a, b: _product(a, b),
    "bmm": lambda out, a, b: _product(a, b),
    "addmm": lambda out, bias, a, b: _product(a, b),
    "baddbmm": lambda out, bias, a, b: _product(a, b),
    "convolution": lambda out, x, weight, *rest: _convolution(x, weight, out, rest[4]),
    "convolution_backward": lambda out, y, x, weight, *rest: sum(rest[-1][:2]) * _convolution(x, weight, y, rest[4]),
    "_scaled_dot_product_flash_attention_for_cpu": lambda out, q, k, v, p=0, causal=False: _attention(q, k, causal),
    "_scaled_dot_product_flash_attention_for_cpu_backward": lambda out, y, q, k, *rest: 2 * _attention(q, k, rest[-1]),
    "mkldnn_rnn_layer": lambda out, *given: _recurrence(*given[:3]),
    "mkldnn_rnn_layer_backward": lambda out, *given: 2 * _recurrence(*given[:3]),
}


class ProductCounter(TorchDispatchMode):
    flops = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **kwargs or {})
        if rule := _RULES.get(function.overloadpacket.__name__):
            self.flops += rule(out, *args)
        return out
