"""What op_db's samples leave out: keywords, aliasing, in-place forms, foreign memory and bad arguments."""

import numpy as np
import pytest
from both import error_of, same_on_both

import rushlight


@same_on_both
def test_sizes_and_dimensions_by_keyword(torch):
    x = torch.randn(1, 1, 6)
    return [
        [x.reshape(shape=(2, 3)), torch.reshape(input=x, shape=[3, 2]), x.view(size=(6,)), x.expand(size=(2, 1, 6))],
        [x.split(split_size=4, dim=2), torch.split(x, split_size_or_sections=[1, 5], dim=2), x.chunk(2, axis=2)],
        [x.squeeze(axis=0), x.squeeze(1, 0), x.squeeze(dim=(0, 2)), x.unsqueeze(axis=1), x.unbind(axis=2)],
        [x.repeat(repeats=(2, 1, 1)), x.tile(dims=(2,)), x.sum_to_size(size=(1,)), x.swapaxes(axis0=0, axis1=2)],
        [x.sort(axis=2), x.topk(k=2, axis=2), x.median(axis=2, keepdims=True), torch.concatenate([x, x], axis=1)],
        [x.tensor_split(sections=4, dim=2), x.tensor_split(indices=[2], dim=2), x.repeat_interleave(repeats=2, axis=0)],
    ]


@same_on_both
def test_results_through_out(torch):
    x, index = torch.randn(3, 3), torch.tensor([2, 0])
    floats, longs = [torch.empty(0) for _ in range(5)], [torch.empty(0, dtype=torch.long) for _ in range(3)]
    torch.index_select(x, 0, index, out=floats[0])
    torch.tril(x, out=floats[1])
    torch.vstack([x, x], out=floats[2])
    torch.sort(x, out=(floats[3], longs[0]))
    torch.kthvalue(x, 2, out=(floats[4], longs[1]))
    torch.nonzero(x > 0, out=longs[2])
    return floats, longs


@same_on_both
def test_a_view_as_another_dtype_shares_its_bytes(torch):
    x = torch.randn(3, 4)
    x.view(torch.int32)[0] = 0x3F800000
    x[1:].view(dtype=torch.uint8)[0, :4] = 0
    wide = x[1:, 2:].view(torch.int64)
    refusals = [error_of(part.view, torch.int64) for part in (x.t(), x[:, 1:3], x[0, 0], x[:, :3])]
    return x, wide, wide.stride(), wide.storage_offset(), x.requires_grad_().view(torch.float64), refusals


def test_a_view_as_another_dtype_follows_its_base_through_a_write_and_a_replay():
    with rushlight.memory.budget("64MiB"):
        weight = rushlight.ones(4, requires_grad=True)
        bits = rushlight.zeros(4, dtype=rushlight.int32)
        ones = bits.view(rushlight.float32)
        bits.fill_(0x3F800000)
        rushlight.utils.checkpoint.checkpoint(lambda: (weight * ones).square().sum(), use_reentrant=False).backward()
    assert weight.grad.tolist() == [2] * 4


@same_on_both
def test_buffers(torch):
    memory = bytearray(np.arange(6, dtype=np.float32).tobytes())
    part = torch.frombuffer(memory, dtype=torch.float32, count=2, offset=4)
    part += 10
    misaligned = torch.frombuffer(bytearray(1) + memory, dtype=torch.uint8, offset=1).view(torch.float32)
    return [
        torch.asarray(memory, dtype=torch.float32),
        torch.frombuffer(memory, dtype=torch.bfloat16),
        torch.frombuffer(memory, dtype=torch.int16, count=3, offset=5),
        misaligned.clone(),
        [error_of(torch.frombuffer, memory, dtype=torch.int32, **bad) for bad in ({"count": 7}, {"offset": 24})],
        [error_of(torch.frombuffer, bad, dtype=torch.int32) for bad in (bytearray(3), bytearray(), [1])],
    ]


@same_on_both
def test_asarray_copies_only_if_it_must(torch):
    array, x = np.zeros(2, np.float32), torch.zeros(2)
    made = [torch.asarray(source, copy=copy) for source in (array, x) for copy in (None, True)]
    array += 1
    x += 2
    stored = torch.asarray(x.untyped_storage()[4:], dtype=torch.uint8).view(dtype=torch.float32)
    refusals = error_of(torch.asarray, [1], copy=False), error_of(torch.asarray, x, dtype=torch.int32, copy=False)
    return made, stored, refusals, torch.asarray([1, 2]), torch.asarray(np.float64(2))


@same_on_both
def test_complex_and_bfloat16_data(torch):
    x = torch.tensor([[1, 2j], [True, 0.5]])
    x[0, 0] = 3 - 1j
    narrow = torch.tensor([0.1, 300.7], dtype=torch.bfloat16)
    return [
        [x, torch.full((2,), 1j), torch.tensor(2, dtype=torch.cdouble), torch.linspace(0, 1j, 3), x[0, 1].item()],
        [torch.randn(3, dtype=torch.cfloat), torch.rand(3, dtype=torch.cfloat)],
        [narrow.tolist(), narrow[0].item(), torch.tensor([narrow[0], narrow[1]]), narrow.topk(1)],
        bool(torch.rand(5000, dtype=torch.bfloat16).max() < 1),
        error_of(torch.tensor, [1j], dtype=torch.float32),
    ]


@same_on_both
def test_writes_in_place_reach_the_base_and_the_graph(torch):
    leaf, source = torch.randn(4, 6, requires_grad=True), torch.randn(2, 3, requires_grad=True)
    base, index = leaf * 1, torch.tensor([3, 0])
    view = base[:, ::2]
    view.index_copy_(0, index, source)
    view.index_put_((torch.tensor([1, 1]),), source, accumulate=True)
    view.index_fill_(1, torch.tensor([1, 1]), source[0, 0])
    view.put_(index, source[1, :2], accumulate=True)
    view.masked_scatter_(torch.eye(4, 3).bool(), source * 2)
    base.t().fill_diagonal_(7, wrap=True)
    base.square().sum().backward()
    return base, leaf.grad, source.grad


@pytest.mark.filterwarnings("ignore:The reduce argument")
@same_on_both
def test_scatter_with_reduce(torch):
    x, index = torch.randn(2, 3), torch.tensor([[0, 0], [2, 1]])
    return [x.scatter(1, index, src, reduce=how) for src in (2, x) for how in ("add", "multiply")]


@same_on_both
def test_embedding_renormalises_and_scales_by_frequency(torch):
    weight = torch.randn(5, 3, requires_grad=True)
    rows = torch.nn.functional.embedding(torch.tensor([[1, 1], [4, 1]]), weight, max_norm=0.5, scale_grad_by_freq=True)
    rows.sum().backward()
    return rows, weight, weight.grad


@same_on_both
def test_scaling_by_frequency_changes_no_value_and_counts_exactly(torch):
    weight = torch.tensor([[float("inf")], [1]], dtype=torch.bfloat16, requires_grad=True)
    rows = torch.nn.functional.embedding(torch.tensor([0] + [1] * 300), weight, scale_grad_by_freq=True)
    rows.sum().backward()
    return rows[:2].tolist(), weight.grad.tolist(), rows.grad_fn.name()


@same_on_both
def test_several_results_need_a_tuple_of_as_many_outs(torch):
    x, found = torch.tensor([2.0, 1, 3]), []
    for name, arguments, second in (
        *((name, (0,), torch.int64) for name in ("sort", "max", "cummin", "median", "mode")),
        *((name, (1,), torch.int64) for name in ("topk", "kthvalue")),
        ("aminmax", (), torch.float32),
        ("frexp", (), torch.int32),
        ("histogram", (2,), torch.float32),
    ):
        function, out = getattr(torch, name), (torch.empty(0), torch.empty(0, dtype=second))
        function(x, *arguments, out=out)
        found.append([out, *(error_of(function, x, *arguments, out=wrong) for wrong in ((), out[:1], x.clone()))])
    return found


def test_as_strided_scatter_has_the_true_gradient():
    x, src = (rushlight.randn(size, dtype=rushlight.float64, requires_grad=True) for size in (6, 2))
    assert rushlight.autograd.gradcheck(lambda x, src: x.as_strided_scatter(src, (2,), (3,), 1), (x, src))


@pytest.mark.filterwarnings("ignore:torch.range")
@same_on_both
def test_small_helpers(torch):
    ties = torch.tensor([[2, 1, 2, 1, 3], [5, 5, 4, 4, 5]])
    return [
        [torch.range(1, 3), torch.range(0, 1, 0.3), torch.repeat_interleave(torch.tensor([2, 0, 1])), ties.mode()],
        [torch.arange(-1.5, 1.2, dtype=dtype) for dtype in (torch.int32, torch.int64)],
        [torch.bincount(ties[0], torch.ones(5), minlength=6), ties.float().histc(3), ties.is_signed()],
        [torch.meshgrid(ties[0], ties[1, :2], torch.tensor(1), indexing="xy"), torch.block_diag()],
        [ties.clone().apply_(lambda n: n * n), ties.clone().map_(ties[0], max), ties.clone().swapaxes_(0, 1)],
        [ties.clone().as_strided_((2, 2), (1, 3), 2), error_of(torch.broadcast_shapes, (2,), (-1,))],
    ]


@same_on_both
def test_fork_rng_puts_the_generator_back(torch):
    with pytest.raises(KeyError), torch.random.fork_rng(devices=[]):
        torch.random.manual_seed(5)
        inside = torch.rand(2)
        raise KeyError
    with torch.random.fork_rng(enabled=False):
        kept = torch.rand(2)
    return inside, kept, torch.rand(2), torch.random.initial_seed()


@pytest.mark.filterwarnings("ignore:torch.meshgrid")
@same_on_both
def test_bad_arguments_raise_pytorchs_exceptions(torch):
    x, index = torch.ones(2, 3), torch.tensor([0, 1])
    calls = [
        *((function, [1, 2]) for function in (torch.ravel, torch.diag, torch.median, torch.fliplr, torch.bincount)),
        (torch.roll, [1, 2], 1),
        (torch.meshgrid, x, x),
        (torch.meshgrid, index, x[0]),
        (torch.hsplit, x, 2),
        (torch.tensor_split, x, 0),
        (torch.rot90, x, 1, (0, -2)),
        (torch.take, x, index + 5),
        (torch.take, x, index.int()),
        (torch.index_copy, x, 0, index + 1, x),
        (torch.index_copy, x, 0, index[:1], x),
        (torch.index_fill, x, 0, index + 1, 1),
        (torch.masked_scatter, x, x.bool(), x[0]),
        (torch.repeat_interleave, x, index - 1, 0),
        (torch.repeat_interleave, x, index, 1),
        (torch.bincount, index - 1),
        (torch.histc, x, 0),
        (torch.kthvalue, x, 4),
        (torch.select_scatter, x, x, 0, 0),
        (torch.empty_strided, (2,), (-1,)),
    ]
    return [error_of(*call) for call in calls]


@pytest.mark.parametrize(("name", "arguments", "results"), [("topk", [10], 0), ("sort", [], 3)])
def test_sorting_takes_little_beyond_its_results(books, name, arguments, results):
    x = rushlight.randn(64, 8192)
    with books.cap((1 + results) * x.nbytes + x.nbytes // 2):
        assert getattr(x, name)(*arguments).values.shape[0] == 64
