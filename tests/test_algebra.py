"""What op_db's samples leave out: failures, aliasing, and unusual spellings."""

import math

import pytest
from both import error_of, same_on_both

import rushlight


@same_on_both
def test_einsum_spellings(torch):
    a, b, c = (torch.randn(shape, dtype=torch.float64) for shape in ((2, 3, 3), (3, 4), (1, 5)))
    return [
        torch.einsum("...ii,ij,jk->k...", a, b, c),
        torch.einsum("b i j, jK", [a, b]),
        torch.einsum(a, [..., 0, 1], b, [1, 30], [30, ...]),
        torch.einsum(a, [2, 0, 0]),
        torch.einsum("ij,ij,ij,ij->", b, b, b, b),
    ]


@same_on_both
def test_numpys_keywords(torch):
    a = torch.randn(2, 3)
    return torch.linalg.norm(a, axis=1, keepdims=True), torch.cross(a, a.exp(), axis=1), torch.fft.irfft(a, axis=0)


@same_on_both
def test_bad_equations(torch):
    a = torch.ones(2, 3)
    equations = "ij,jk", "ij", "ijk,ij", "i1,ij", "ii,ij", "ij,ij->ii", "ij,ij->k", "......,ij", "i.,ij"
    return [error_of(torch.einsum, equation, a, a) for equation in equations], error_of(torch.einsum, a, [0, 52])


@same_on_both
def test_accumulating_in_place(torch):
    x = torch.randn(3, 3, requires_grad=True)
    total = (x * 2).addmm_(x, x, beta=0.5).addr_(x[0], x[1]).addbmm_(x[None], x[None], alpha=3)
    total.sum().backward()
    return total, x.grad, error_of(torch.ones(3).addmm_, x.detach(), x.detach())


@same_on_both
def test_parts_are_views(torch):
    pairs = torch.arange(12.0).view(3, 2, 2)
    z = torch.view_as_complex(pairs[1:])
    z[1].real.mul_(2)
    z.imag = 7
    return pairs, torch.view_as_real(z[1]).storage_offset(), error_of(torch.view_as_complex, pairs.view(-1)[1:3])


def test_gradients_refuse_a_write_across_dtypes():
    z = rushlight.view_as_complex(rushlight.ones(3, 2, requires_grad=True)).clone()
    with pytest.raises(NotImplementedError, match="clone"):
        z.real.mul_(2)
    stale = z.imag
    z.mul_(2)
    with pytest.raises(NotImplementedError, match="clone"):
        stale.sum().backward()


@same_on_both
def test_failures_are_reported_for_each_matrix(torch):
    batch = torch.tensor([[[2.0, 1], [1, 2]], [[1, 2], [2, 4]], [[-1, 0], [0, 1]], [[math.nan, 0], [0, 1]]])
    inverse, info = torch.linalg.inv_ex(batch[:3])
    lower, failed_at = torch.linalg.cholesky_ex(batch)
    return inverse[::2], info, lower[0], failed_at, torch.linalg.lu_factor_ex(batch[:3]).info


@pytest.mark.parametrize(
    ("name", "corner", "message"),
    [
        ("inv", 0, r"Batch element 1\): the diagonal element 2 is zero"),
        ("lu_factor", 0, "singular"),
        ("cholesky", -1, "leading minor of order 2"),
        *((name, math.inf, "non-finite") for name in ("svd", "svdvals", "eig", "eigh", "eigvalsh", "pinv")),
    ],
)
def test_lin_alg_error(name, corner, message):
    batch = rushlight.eye(2).repeat(2, 1, 1)
    batch[1, 1, 1] = corner
    with pytest.raises(rushlight.linalg.LinAlgError, match=message):
        getattr(rushlight.linalg, name)(batch)


def test_the_determinant_of_a_singular_matrix_has_its_true_gradient():
    a = rushlight.tensor([[1.0, 2.0], [3.0, 6.0]], requires_grad=True)
    a.det().backward()
    assert a.grad.flatten().tolist() == pytest.approx([6, -3, -2, 1])


@same_on_both
def test_pivots_are_checked(torch):
    return error_of(torch.lu_unpack, torch.eye(2), torch.tensor([1, 3], dtype=torch.int32))


@same_on_both
def test_windows_and_frequencies(torch):
    windows = [getattr(torch, f"{name}_window") for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")]
    made = [window(size, periodic) for window in windows for size in (0, 1, 6) for periodic in (True, False)]
    return made, torch.fft.fftfreq(5, 0.5), torch.fft.fftfreq(4, dtype=torch.float64), torch.fft.rfftfreq(5)
