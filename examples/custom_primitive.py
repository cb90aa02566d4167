"""Add an activation with a kernel in C, and train a chain of them in a quarter of the memory that it would take.

python examples/custom_primitive.py
"""

import rushlight as torch
from rushlight import extend

SOURCE = """
#include <math.h>
#include <stdint.h>

void snake(const float* x, double frequency, float* out, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
        const float wave = sinf(frequency * x[i]);
        out[i] = x[i] + wave * wave / frequency;
    }
}
"""

snake = extend.primitive(
    "Snake",
    extend.CKernel(SOURCE, "snake"),
    backward=lambda grad, x, frequency: grad * (1 + (2 * frequency * x).sin()),
)


def gradient():
    x = y = torch.linspace(-1, 1, 2**18, requires_grad=True)  # 1 MiB.
    for _ in range(48):
        y = snake(y, 0.5)
    y.sum().backward()
    return x.grad


if __name__ == "__main__":
    expected = gradient()
    with torch.memory.budget("12MiB"):
        same = torch.equal(gradient(), expected)
    print(f"same gradient: {same}; operations replayed: {torch.memory.stats().recomputed_operations}")
