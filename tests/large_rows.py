"""Samples that are large enough for the kernels to split them between threads. Their sizes are odd on purpose."""

from op_table.rows import Row, bools, floats, ints, sample

IMAGES, MATRIX = floats(5, 19, 37, 41), floats(523, 301)


def layer(name, *samples, **options):
    return Row(f"nn.functional.{name}", list(samples), name=name, **options)


def arithmetic(torch, a, b, mask):
    return torch.where(mask, a * b + a.tanh(), torch.full_like(a, 2)).clamp(-1, 1), a > b


def reductions(torch, x):
    spreads = torch.linalg.vector_norm(x), x.std(1), x.var(0), x.logsumexp(1)
    return x.sum(), x.sum(0), x.mean(1), x.amax(0), x.amin(1), x.argmax(1), x.max(0), *spreads


def copies(torch, x):
    return x.t().contiguous(), x.double(), torch.cat([x, x], 1), x.triu(1), x.tril(), x.flip(0), x.cumsum(1)


def softmaxes(torch, x):
    return x.softmax(0), x.softmax(1), x.log_softmax(1)


def batch_norm(torch, x, weight, bias, training, channels_last=False):
    mean, variance = torch.zeros_like(bias), torch.ones_like(bias)
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    return torch.nn.functional.batch_norm(x, mean, variance, weight, bias, training), mean, variance


def recurrence(torch, x, name):
    return getattr(torch.nn, name)(x.size(-1), 69)(x)


def lookups(torch, x, rows, columns):
    return x[rows], x.gather(1, columns)


def relu_masks(torch, x):
    return x.relu() * 2 + (x - 1).relu()


def optimizer_steps(torch, x, name, **settings):
    parameter = x.detach().clone().requires_grad_()
    optimizer = getattr(torch.optim, name)([parameter], lr=0.1, **settings)
    for _ in range(2):
        parameter.grad = x.detach()
        optimizer.step()
    return parameter.detach()


def convolutions(transposed=False):
    for c_out, size, options in (
        (35, 3, {"padding": 1}),
        (23, 5, {"stride": 2}),
        (35, 1, {}),
        (19, 3, {"padding": 1, "groups": 19}),
    ):
        c_in = 19 // options.get("groups", 1)
        weight = floats(19, c_out * c_in // 19, size, size) if transposed else floats(c_out, c_in, size, size)
        yield sample(IMAGES, weight, floats(c_out), **options)


HEADS = [floats(2, 3, 301, 29)] * 3
ROWS = [
    Row(relu_masks, [sample(floats(3, 100_003))]),
    Row(arithmetic, [sample(MATRIX, floats(301), bools(523, 301))]),
    Row(reductions, [sample(MATRIX)]),
    Row(copies, [sample(MATRIX)]),
    Row(softmaxes, [sample(MATRIX)]),
    Row("matmul", [sample(MATRIX, floats(301, 277)), sample(floats(37, 45, 67), floats(37, 67, 53))]),
    layer("linear", sample(floats(3, 1031), floats(517, 1031), floats(517)), sample(floats(9001, 33), floats(5, 33))),
    layer("scaled_dot_product_attention", sample(*HEADS, is_causal=True), sample(*HEADS, bools(301, 301))),
    layer("conv2d", *convolutions(), sample(floats(3, 67, 22, 25), floats(71, 67, 3, 3), padding=1), tolerance=10),
    layer("conv_transpose2d", *convolutions(transposed=True), tolerance=10),
    layer("max_pool2d", sample(IMAGES, 3, 2, 1)),
    layer("avg_pool2d", sample(IMAGES, 3, 2, 1)),
    layer("interpolate", sample(IMAGES, (50, 63), mode="bilinear")),
    Row(
        batch_norm,
        [sample(IMAGES, floats(19), floats(19), *how) for how in ([True], [False], [True, True])],
    ),
    layer("layer_norm", sample(MATRIX, (301,), floats(301), floats(301))),
    layer("group_norm", sample(floats(5, 18, 37, 41), 3, floats(18), floats(18))),
    layer("cross_entropy", sample(MATRIX, ints(523, high=301)), sample(IMAGES, ints(5, 37, 41, high=19))),
    layer("binary_cross_entropy", sample(*[floats(523, 301, low=0.01, high=0.99)] * 2)),
    layer("embedding", sample(ints(1301, high=523), MATRIX)),
    layer("dropout", sample(MATRIX, 0.3), skip={"pytorch": "the masks differ"}),
    Row(lookups, [sample(MATRIX, ints(701, high=523), ints(523, 257, high=301))]),
    # On 16 threads the last sample is a task of its own, and ends in a register tile of a single vector.
    Row(recurrence, [sample(floats(4, 97, 131), name) for name in ("LSTM", "GRU")]),
    Row(optimizer_steps, [sample(MATRIX, "Adam"), sample(MATRIX, "SGD"), sample(MATRIX, "SGD", momentum=0.9)]),
]
