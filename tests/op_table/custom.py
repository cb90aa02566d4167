"""A primitive that a user adds."""

import numpy as np

from op_table.rows import Row, floats, sample
from rushlight import extend


def _kernel(x, y, gain, *, out):
    np.multiply(np.sin(x) * y, gain, out=out)


_wave = extend.primitive(
    "Wave",
    _kernel,
    backward=lambda grad, x, y, gain: (grad * x.cos() * y * gain, grad * x.sin() * gain, None),
    temporaries=2,
)


def wave(torch, x, y, gain):
    return _wave(x, y, gain) if torch.__name__ == "rushlight" else (x.sin() * y * gain).contiguous()


ROWS = [Row(wave, [sample(floats(3, 4), floats(3, 4), 2), sample(floats(300, 400), floats(300, 400), 0.5)])]
