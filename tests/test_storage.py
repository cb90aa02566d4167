"""Storages, `set_` and DLPack."""

import copy
import ctypes
import gc
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as pytorch
from both import error_of, same_on_both

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
DTYPES = ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]


@same_on_both
def test_a_view_reports_the_whole_storage(torch):
    base = torch.arange(6, dtype=torch.int16)
    raw, typed = base[2:].untyped_storage(), base[2:].storage()
    return (
        (raw.nbytes(), raw.size(), raw.element_size(), raw.tolist(), raw[2], str(raw.device)),
        (typed.nbytes(), len(typed), typed.element_size(), list(typed), typed[-1], str(typed.dtype), repr(typed)),
        (raw is base.untyped_storage(), raw.data_ptr() == base.data_ptr() == typed.untyped().data_ptr()),
        (isinstance(typed, torch.ShortStorage), isinstance(typed, torch.FloatStorage), isinstance(raw, torch.Storage)),
        (torch.is_storage(raw), torch.is_storage(base), torch.empty(0).untyped_storage().data_ptr()),
    )


@same_on_both
def test_writes_reach_tensors_and_slices_but_not_copies(torch):
    tensor = torch.zeros(4, dtype=torch.uint8)
    storage = tensor.untyped_storage()
    copies = storage.clone(), copy.deepcopy(storage), pickle.loads(pickle.dumps(tensor.storage()))
    storage.copy_(torch.UntypedStorage([1, 2, 3, 4]))
    storage[0] = 9
    storage[2:].fill_(7)
    return tensor, [each.tolist() for each in copies], torch.FloatStorage.from_buffer(b"?\x80\0\0", "big").tolist()


@same_on_both
def test_set(torch):
    base, small = torch.arange(8.0), torch.ones(1).untyped_storage()
    views = [
        torch.empty(0).set_(base[1::2]),
        torch.empty(0).set_(base.storage()),
        torch.empty(0).set_(base.untyped_storage(), 1, (2, 2), (1, 4)),
        torch.empty(0).set_(base.untyped_storage(), 2, (2, 3)),
        torch.ones(3).set_(),
    ]
    base.mul_(2)
    grown = torch.empty(0).set_(small, 0, (5,), (1,))
    errors = [
        error_of(torch.empty(0).set_, base.long()),
        error_of(torch.empty(0).set_, small, -1, (1,), (1,)),
        error_of(torch.empty(0).set_, small, 0, (2,), (-1,)),
        error_of(torch.empty(0, requires_grad=True).set_, base),
    ]
    return views, [view.stride() for view in views], views[1].is_set_to(base), grown[0], small.nbytes(), errors


@pytest.mark.parametrize("shared", [False, True])
@same_on_both
def test_a_mapped_file_changes_only_if_shared(torch, tmp_path, shared):
    path = tmp_path / "bytes"
    path.write_bytes(bytes(range(8)))
    storage = torch.UntypedStorage.from_file(str(path), shared, 6)
    storage[1] = 100
    return storage[1:4].tolist(), path.read_bytes(), error_of(torch.UntypedStorage.from_file, str(path), False, 9)


def test_a_slice_of_a_mapped_file_is_aligned_and_counted(tmp_path, books):
    (tmp_path / "bytes").write_bytes(bytes(5000))
    part = rushlight.UntypedStorage.from_file(tmp_path / "bytes", nbytes=5000)[3:4099]
    assert (books.allocated, part.data_ptr() % 16) == (4096, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_slices_of_a_mapped_file_leave_its_pages_behind(tmp_path):
    def resident_kib():
        return int(re.search(rf"{re.escape(str(path))}\n(?s:.*?)Rss: +(\d+)", Path("/proc/self/smaps").read_text())[1])

    (path := tmp_path / "bytes").write_bytes(b"\7" * (8 << 20))
    storage = rushlight.UntypedStorage.from_file(path, nbytes=8 << 20)
    assert storage[3:][-1] == 7 and resident_kib() < 1024
    assert storage[5] == 7


@pytest.mark.parametrize("way", ["item", "tensor", "numpy", "address"])
def test_slices_of_a_mapped_file_undo_no_write(tmp_path, way):
    (tmp_path / "bytes").write_bytes(bytes(10_000))
    storage = rushlight.UntypedStorage.from_file(tmp_path / "bytes", nbytes=10_000)
    tensor = rushlight.empty(0, dtype=rushlight.uint8).set_(storage)
    if way == "address":
        ctypes.memset(storage.data_ptr() + 5000, 9, 1)
    else:
        (storage if way == "item" else tensor if way == "tensor" else tensor.numpy())[5000] = 9
    assert [storage[1:][4999] for _ in range(2)] == [9, 9]


def test_a_write_through_a_storage_does_not_change_what_is_replayed(books):
    x = rushlight.ones(1 << 16, requires_grad=True)
    with books.cap(8 << 20):
        scale = rushlight.full((1 << 16,), 2.0)
        y = rushlight.utils.checkpoint.checkpoint(lambda: (x + scale).square(), use_reentrant=False)
        scale.storage().fill_(5)
        y.sum().backward()
    assert x.grad[0].item() == 6


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("as_capsule", [False, True])
@pytest.mark.parametrize(("giver", "taker"), [(rushlight, pytorch), (pytorch, rushlight), (rushlight, rushlight)])
def test_dlpack_shares_memory(giver, taker, dtype, as_capsule):
    given = giver.arange(12).reshape(3, 4).to(getattr(giver, dtype))[1:, ::2]
    taken = taker.from_dlpack(giver.utils.dlpack.to_dlpack(given) if as_capsule else given)
    assert (str(taken.dtype), taken.stride(), taken.tolist()) == (str(given.dtype), given.stride(), given.tolist())
    taken[0] = 0
    assert given[0].tolist() == [0, 0]


def test_dlpack_keeps_memory_alive_until_its_consumer_is_done(books):
    array = np.from_dlpack(rushlight.full((1 << 16,), 3.0))
    gc.collect()
    assert (books.allocated, array[-1]) == (array.nbytes, 3)
    del array
    assert books.allocated == 0


@same_on_both
def test_dlpack_copies_on_request_and_refuses_what_it_cannot_share(torch):
    array, capsule = np.ones(2), torch.utils.dlpack.to_dlpack(torch.ones(2))
    shared, copied = torch.from_dlpack(array), torch.from_dlpack(array, copy=True)
    array[0] = 5
    torch.from_dlpack(capsule)
    return shared, copied, error_of(torch.from_dlpack, capsule), error_of(torch.ones(1, requires_grad=True).__dlpack__)
