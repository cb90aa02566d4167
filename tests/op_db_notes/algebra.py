"""Linear algebra."""

from op_db_notes import Note

_PHASES = "each vector is defined only up to its sign"
_TRIANGLE = "PyTorch gives a gradient to the triangle that it does not read"


def _without_phases(torch, op, *args, **kwargs):
    values, vectors = op(*args, **kwargs)
    return values, vectors.abs()


def _reassembled(torch, op, *args, **kwargs):
    u, s, v = op(*args, **kwargs)
    return s, (u * s.unsqueeze(-2)) @ v.mH


def _on_the_triangle(torch, op, *args, upper=False):
    *others, factor = args
    return op(*others, factor.triu() if upper else factor.tril(), upper=upper)


NOTES = {
    "cholesky_inverse": Note(_TRIANGLE, call=_on_the_triangle),
    "cholesky_solve": Note(_TRIANGLE, call=_on_the_triangle),
    "linalg.eig": Note(_PHASES, call=_without_phases),
    "linalg.eigh": Note(_PHASES, call=_without_phases),
    "linalg.svd": Note(_PHASES, wrapped=True),
    "pca_lowrank": Note(_PHASES, call=_reassembled),
    "svd_lowrank": Note(_PHASES, call=_reassembled),
    "svd": Note(_PHASES, wrapped=True),
}
