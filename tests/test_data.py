"""Datasets, samplers and loaders give what PyTorch's give, in the same order from the same seed."""

import collections
import types

import numpy as np
import pytest
from both import error_of, same_on_both

Pair = collections.namedtuple("Pair", "left right")


def seeded(torch):
    return torch.Generator().manual_seed(7)


def stream(torch, items):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(items)

        def __len__(self):
            return len(items)

    return Stream()


@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 4, "shuffle": True},
        {"batch_size": 4, "drop_last": True},
        {"batch_size": None, "shuffle": True},
    ],
)
@same_on_both
def test_epochs_and_the_draws_between_them(torch, options, own_generator):
    dataset = torch.utils.data.TensorDataset(torch.randn(10, 2), torch.arange(10))
    loader = torch.utils.data.DataLoader(dataset, generator=seeded(torch) if own_generator else None, **options)
    return len(loader), [[(batch, torch.rand(1)) for batch in loader] for _ in range(3)], next(iter(loader))


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.filterwarnings("ignore")
@same_on_both
def test_asking_for_workers_keeps_their_order(torch, persistent):
    loader = torch.utils.data.DataLoader(range(9), 2, shuffle=True, num_workers=1, persistent_workers=persistent)
    return [(epoch := iter(loader), torch.rand(1), list(epoch))[1:] for _ in range(2)]


@same_on_both
def test_samplers(torch):
    data, items = torch.utils.data, range(11)
    samplers = [
        data.RandomSampler(items, num_samples=25, generator=seeded(torch)),
        data.RandomSampler(items, replacement=True, num_samples=70),
        data.RandomSampler(items, replacement=True, generator=seeded(torch)),
        data.SubsetRandomSampler([4, 9, 2, 7]),
        data.WeightedRandomSampler([0.1, 3, 0, 1.5], 12),
        data.WeightedRandomSampler(torch.tensor([0.1, 3, 2, 1.5]), 3, replacement=False),
        data.BatchSampler(data.SequentialSampler(items), 4, drop_last=False),
    ]
    return [(len(sampler), list(sampler), list(sampler)) for sampler in samplers]


@pytest.mark.parametrize("size", [2, 11])
@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"drop_last": True, "seed": 3}])
@same_on_both
def test_each_rank_gets_its_share(torch, size, options):
    samplers = [torch.utils.data.distributed.DistributedSampler(range(size), 5, rank, **options) for rank in range(5)]
    first = [(len(sampler), list(sampler)) for sampler in samplers]
    samplers[1].set_epoch(4)
    return first, list(samplers[1])


@same_on_both
def test_joining_and_splitting(torch):
    data = torch.utils.data
    joined = data.Subset(list("abcdef"), [5, 0, 2]) + data.ConcatDataset([range(3), [], [7]])
    splits = [*data.random_split(range(11), [0.3, 0.3, 0.4]), *data.random_split(range(5), [2, 3], seeded(torch))]
    side_by_side = data.StackDataset(x=range(3), y="abc")
    return (
        [joined[index] for index in range(-7, 7)],
        [list(data.DataLoader(split, 2)) for split in splits],
        list(data.DataLoader(side_by_side, 2)),
        [error_of(joined.__getitem__, 7), error_of(joined.__getitem__, -8), error_of(data.random_split, [1], [1, 1])],
    )


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}])
@same_on_both
def test_streams(torch, options):
    loader = torch.utils.data.DataLoader(stream(torch, [1, 2]) + stream(torch, [3, 4, 5]), **options)
    return len(loader), list(loader), list(loader), torch.rand(1), torch.utils.data.get_worker_info()


@same_on_both
def test_collation_keeps_the_structure(torch):
    def sample(n):
        numbers = n, n / 2, n > 0, np.float32(n), np.int32(n), np.float64(n), np.full((2, 1), n, np.uint8)
        mappings = collections.OrderedDict(a=[n, "x"]), types.MappingProxyType({"b": n})
        return {"numbers": numbers, "pair": Pair(torch.ones(2) * n, b"y"), "mappings": mappings, "range": range(2)}

    results = torch.utils.data.default_collate([sample(0), sample(1)]), torch.utils.data.default_convert(sample(1))
    for result in results:
        result["types"] = [type(each).__name__ for each in (*result.values(), *result["mappings"])]
        result["mappings"] = [dict(each) for each in result["mappings"]]
    return results


@same_on_both
def test_errors(torch):
    data = torch.utils.data
    batches = [None], [[1], [1, 2]], [np.array(["a"])], [torch.ones(1), torch.ones(2)]
    options = [
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_size": None, "drop_last": True},
        {"batch_size": 0},
        {"num_workers": -1},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
    ]
    return (
        [error_of(data.default_collate, batch) for batch in batches],
        [error_of(data.DataLoader, [1], **each) for each in options],
        error_of(data.DataLoader, [], shuffle=True),
        error_of(data.DataLoader, stream(torch, []), shuffle=True),
        error_of(setattr, data.DataLoader([1]), "batch_size", 2),
        error_of(data.TensorDataset, torch.ones(2), torch.ones(3)),
        error_of(data.DistributedSampler, [1], 2, 2),
    )
