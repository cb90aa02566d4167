"""`load` names what is wrong with a file, runs none of its code, and allocates nothing on its word alone."""

import io
import os
import pickle
import pickletools
import random
import struct
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from test_saving import formats, rezipped, saved, variety

import rushlight
from rushlight.serialization import UnreadableFileError, rebuild, unpickler

EXAMPLES = int(os.environ.get("RUSHLIGHT_EXAMPLES", 200))


def refusal(file, **options):
    """The message, once it is known that next to no memory was taken."""
    tracemalloc.start()
    rushlight.memory.reset_peak_stats()
    before = rushlight.memory.stats().allocated
    try:
        with pytest.raises(UnreadableFileError) as caught:
            rushlight.load(io.BytesIO(file) if isinstance(file, bytes) else file, **options)
        assert tracemalloc.get_traced_memory()[1] + rushlight.memory.stats().peak_allocated - before < 8 << 20
    finally:
        tracemalloc.stop()
    return str(caught.value)


def with_pickle(program, file=None):
    """A sound archive, by default with one storage of four floats, whose pickle is `program`."""
    return rezipped(file or saved(rushlight, rushlight.ones(4)), lambda name, data: program if "pkl" in name else data)


def written_by(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def zip_of(*names):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name in names:
                archive.writestr(name, b"")

    return written_by(write)


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize(
    ("cause", "content"),
    [
        ("empty", b""),
        ("git lfs pull", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
        ("HTML", b"\n<!DOCTYPE html><html><body>Not found</body></html>"),
        ("JSON", b'{"error": "Unauthorized"}'),
        ("safetensors", struct.pack("<Q", 123) + b'{"a":{"dtype":"F32"}}'),
        ("TorchScript", zip_of("model/data.pkl", "model/constants.pkl")),
        ("no data.pkl, but 'weights.npy'", zip_of("weights.npy")),
        ("numpy.load", written_by(lambda file: np.save(file, 1))),
        ("plain pickle", pickle.dumps(list(range(20)))),
        ("tar archive", tarfile.TarInfo("storages").tobuf()),
        ("zeros", bytes(1000)),
        ("b'Entry not found'", b"Entry not found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_named(tmp_path, cause, content, weights_only):
    (tmp_path / "a.pt").write_bytes(content)
    assert cause in refusal(tmp_path / "a.pt", weights_only=weights_only).partition("a.pt': ")[2]


def test_a_buffer_that_was_not_rewound():
    file = saved(rushlight, 1)
    file.read()
    with pytest.raises(EOFError, match=r"seek\(0\)"):
        rushlight.load(file)


@formats
@pytest.mark.parametrize("weights_only", [True, False])
def test_a_file_cut_anywhere_is_called_truncated(is_zip, weights_only):
    whole = saved(torch, {"a": torch.ones(20)}, is_zip).getvalue()
    for length in range(1, len(whole), 3):
        with pytest.raises(UnreadableFileError, match="truncated"):
            rushlight.load(io.BytesIO(whole[:length]), weights_only=weights_only)


def test_a_flipped_bit_in_a_tensor_is_noticed():
    file = saved(torch, torch.tensor(list(b"payload"), dtype=torch.uint8)).getvalue()
    assert "checksum" in refusal(file.replace(b"payload", b"paylaad"))


@formats
def test_code_is_not_run(tmp_path, is_zip):
    file = saved(torch, Call(os.mkdir, (str(tmp_path / "ran"),)), is_zip).getvalue()
    assert "mkdir is not an allowed global" in refusal(file) and not (tmp_path / "ran").exists()
    rushlight.load(io.BytesIO(file), weights_only=False)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("offset", "size", "stride"),
    [
        (0, (5,), (1,)),
        (1, (2, 2), (2, 1)),
        (0, (2**40,), (1,)),
        (0, (2**62, 2**62), (0, 0)),
        (-1, (1,), (1,)),
        (3, (4,), (-1,)),
        (0, (-1,), (1,)),
        (0, (2,), ()),
        (0, (1,) * 65, (1,) * 65),
        (0.5, (1,), (1,)),
    ],
)
def test_a_tensor_must_lie_inside_its_storage(offset, size, stride):
    fields = rushlight.ones(4).storage(), offset, size, stride
    for tensor in Call(rebuild.tensor, fields), Call(rushlight.Tensor, (), fields):
        assert "damaged" in refusal(saved(rushlight, tensor))


def test_sizes_are_checked_before_they_are_allocated():
    def inflated(data):  # The storage's count of elements comes just before the end of its reference.
        return data.replace(b"K\7t", b"J\0\0\0\x10t").replace(b"K\7Nt", b"J\0\0\0\x10Nt")

    file = saved(torch, torch.ones(7))
    assert "claims 1073741824 bytes" in refusal(rezipped(file, lambda name, data: inflated(data)))
    older = inflated(saved(torch, torch.ones(7), is_zip=False).getvalue())
    assert "are left" in refusal(older.replace(struct.pack("<Q", 7), struct.pack("<Q", 1 << 28)))
    for compression in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        archive = bytearray(rezipped(file, lambda name, data: inflated(data), compression).getvalue())
        struct.pack_into("<I", archive, archive.rindex(b"archive/data/0") - 22, 1 << 30)  # In the directory.
        assert "more than its place" in refusal(bytes(archive))


@pytest.mark.parametrize(
    ("cause", "program"),
    [
        ("truncated", b"\x8e" + struct.pack("<Q", 1 << 33) + b"."),
        ("damaged", b"c__builtin__\nbytearray\nJ\0\0\0\x40\x85R."),
        ("never writes", b"ctorch\nTensor\nJ\0\0\0\x40\x85R."),
        ("cannot be called", b"ctorch\nFloatStorage\nJ\0\0\0\x40\x85R."),
        ("plain one", b"ctorch._tensor\n_rebuild_from_type_v2\n(ctorch\nTensor\nq\0h\0J\0\0\0\x40\x85}tR."),
        ("latin1", b"c_codecs\nencode\nVa\nVbz2\n\x86R."),
        ("not an allowed", b"ctorch\nfloat32\n}Vitemsize\nK\1sb."),
        ("not an allowed", b"ctorch\nTensor\nN}Vgrad\nNs\x86b."),
        ("INST", b"(ios\ngetcwd\n."),
        ("nested more than 100", b"})" + b"\x85" * 500_000 + b"Ns."),
        ("expand without bound", b"})q\0" + b"h\0\x86q\0" * 60 + b"Ns."),
        ("Rushlight lacks", b"ctorch._utils\n_rebuild_sparse_tensor\n."),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pickles_that_would_do_harm(cause, program):
    assert cause in refusal(with_pickle(program))


def test_a_vast_view_is_never_walked():
    vast = rushlight.ones(1).expand(1 << 40)
    for call in (set, (vast,)), (rushlight.Size, (vast,)), (rushlight.device, (vast,)), (rushlight.Tensor, (), [vast]):
        assert "damaged" in refusal(saved(rushlight, Call(*call)))


def test_a_file_cannot_set_the_engines_fields():
    loaded = rushlight.load(saved(rushlight, Call(rushlight.Tensor, (), ({"_offset": 99}, {"_offset": 99}))))
    assert loaded.storage_offset() == 0


def test_deep_lists_and_far_memo_slots_are_harmless():
    assert len(rushlight.load(with_pickle(b"]" * 20_000 + b"a" * 19_999 + b"r\xff\xff\xff\xff."))) == 1


@formats
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_INSTRUCTIONS"])
def test_the_limits_on_a_pickles_size(monkeypatch, is_zip, limit):
    monkeypatch.setattr(unpickler, limit, 1000)
    assert len(rushlight.load(saved(rushlight, rushlight.ones(1000), is_zip))) == 1000
    assert "weights_only=False" in refusal(saved(rushlight, [None] * 1000, is_zip))


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data))
        new = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f", bytes(4), b""])
        data[start : start + (len(new) if rng.random() < 0.8 else rng.randint(0, 9))] = new
    return bytes(data)


def mutate_instructions(rng, program):
    """Most changes of a byte end the parse at once. These reach the functions that a pickle calls."""
    starts = [(opcode.stack_before, start) for opcode, _, start in pickletools.genops(program)]
    parts = [program[start:end] for (_, start), (_, end) in zip(starts, [*starts[1:], (None, None)], strict=True)]
    pushes = [index for index, (takes, _) in enumerate(starts) if not takes and parts[index][:1] not in b"(q\x80"]
    values = [b"h%c" % rng.randrange(200), pickle.dumps(rng.choice([-1, 1]) << rng.randrange(70), 2)[2:-1], b"N", b"]"]
    for _ in range(rng.randint(1, 2)):
        if rng.random() < 0.8:
            parts[rng.choice(pushes)] = rng.choice([*values, parts[rng.choice(pushes)]])
        else:
            parts[rng.randrange(len(parts))] = rng.choice([b"", *parts])
    return b"".join(parts)


def touch(obj, seen):
    """Read every tensor to its last element."""
    if isinstance(obj, rushlight.Tensor) and obj.is_cpu and obj.numel() < 1000:
        obj.detach().clone()
    elif isinstance(obj, dict | list | tuple) and id(obj) not in seen:
        seen.add(id(obj))
        for each in dict.values(obj) if isinstance(obj, dict) else obj:
            touch(each, seen)


@pytest.mark.filterwarnings("ignore:invalid.*escape")
@pytest.mark.parametrize("target", ["zip", "compressed", "older", "pickle", "instructions"])
def test_damaged_files_load_or_are_refused(target, books):
    """`RUSHLIGHT_EXAMPLES=20000` runs more of them."""
    objects = variety(torch) | {"dtypes": torch.nn.Linear(1, 1).state_dict(), "meta": torch.empty(2, device="meta")}
    archive = saved(torch, objects)
    program = zipfile.ZipFile(archive).read("archive/data.pkl")
    whole = {"older": saved(torch, objects, False), "compressed": rezipped(archive, compression=zipfile.ZIP_DEFLATED)}
    refused = 0
    for seed in range(EXAMPLES):
        rng = random.Random(seed)
        if target in ("pickle", "instructions"):
            file = with_pickle((mutate_bytes if target == "pickle" else mutate_instructions)(rng, program), archive)
        else:
            file = io.BytesIO(mutate_bytes(rng, whole.get(target, archive).getvalue()))
        try:
            with books.cap(1 << 20):
                touch(rushlight.load(file), set())
        except UnreadableFileError:
            refused += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert 0 < refused < EXAMPLES
