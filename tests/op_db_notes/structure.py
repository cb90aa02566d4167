"""Factories, views, indexing and sorting."""

from op_db_notes import Note, layout_only

UNDEFINED = Note("the elements are undefined", layout_only)


def source_gradient_only(torch, op, input, *args, **kwargs):
    return op(input.detach(), *args, **kwargs)


NOTES = {
    **dict.fromkeys(["empty", "empty_like", "empty_strided", "empty_permuted"], UNDEFINED),
    **dict.fromkeys(["new_empty", "new_empty_strided"], UNDEFINED),
    **dict.fromkeys(
        ["sparse.sampled_addmm", "sparse.mm.reduce", "to_sparse"], Note("sparse tensors are out of scope", absent=True)
    ),
    "as_strided_scatter": Note(
        "PyTorch gives the input the gradient of the elements that were replaced; we give it that of the others",
        source_gradient_only,
    ),
}
