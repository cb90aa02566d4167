"""Complex numbers: their parts, and ways to put them together."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.checks import require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply, apply_view
from rushlight.core.op import Op, ViewOp, primitive
from rushlight.core.spec import Spec, broadcast_spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import deliver
from rushlight.ops.pointwise import Unary, zero_gradient
from rushlight.ops.precision import autocast_wide
from rushlight.ops.promotion import as_floating
from rushlight.ops.views import Views

_PART_DTYPES = dtypes.float32, dtypes.float64


@primitive
class ViewAsReal(ViewOp):
    start: int  # The operand's offset, which counts elements of its own dtype and so must be converted.

    def infer(self, x: Spec) -> Views:
        if not x.dtype.is_complex:
            raise RuntimeError(f"view_as_real is only supported for complex tensors, but got {x.dtype}")
        strides = *(2 * stride for stride in x.strides), 1
        return [(Spec.of((*x.shape, 2), x.dtype.to_real(), x.device, strides), self.start)]

    def grad_x(self, grad: Tensor) -> Tensor:
        return view_as_complex(grad) if _lies_in_pairs(grad._spec, grad._offset) else complex(*grad.unbind(-1))


@primitive
class ViewAsComplex(ViewOp):
    start: int

    def infer(self, x: Spec) -> Views:
        _require_parts("view_as_complex", x)
        if x.shape[-1:] != (2,) or not _lies_in_pairs(x, self.start):
            raise RuntimeError(
                "view_as_complex: needs a last dimension of size 2 and stride 1, and even other strides and offset, "
                f"but got shape {x.shape}, strides {x.strides} and offset {self.start}"
            )
        strides = tuple(stride // 2 for stride in x.strides[:-1])
        return [(Spec.of(x.shape[:-1], x.dtype.to_complex(), x.device, strides), -self.start // 2)]

    def grad_x(self, grad: Tensor) -> Tensor:
        return view_as_real(grad)


@primitive
class Conj(Unary):
    holomorphic = False

    def grad_x(self, grad: Tensor) -> Tensor:
        return conj(grad)


@primitive
class Complex(Op):
    kernel, holomorphic = "complex_of", False

    def infer(self, a: Spec, b: Spec) -> Spec:
        _require_parts("complex", a)
        require_same_dtype("complex", real=a, imag=b)
        return broadcast_spec(a, b, dtype=a.dtype.to_complex())

    def grad_a(self, grad: Tensor) -> Tensor:
        return real(grad)

    def grad_b(self, grad: Tensor) -> Tensor:
        return imag(grad)


@primitive
class Angle(Op):
    def infer(self, x: Spec) -> Spec:
        return broadcast_spec(x, dtype=x.dtype.to_real())

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        if not x._spec.dtype.is_complex:
            return zero_gradient(grad)
        a, b = real(x), imag(x)
        square = a * a + b * b
        scale = grad / square.masked_fill(square == 0, 1)  # At the origin, the gradient is taken to be 0.
        return complex(-b * scale, a * scale)


_CONJ, _COMPLEX, _ANGLE = Conj(), Complex(), Angle()


def _require_parts(name: str, x: Spec) -> None:
    if x.dtype not in _PART_DTYPES:
        kind = NotImplementedError if x.dtype is dtypes.float16 else RuntimeError
        raise kind(f"{name}: the parts of a complex number must be float32 or float64, but got {x.dtype}")


def _lies_in_pairs(x: Spec, offset: int) -> bool:
    outer = zip(x.shape[:-1], x.strides[:-1], strict=True)
    return x.strides[-1] == 1 and not offset % 2 and not any(size > 1 and stride % 2 for size, stride in outer)


def view_as_real(input: Tensor) -> Tensor:
    tensor_spec("view_as_real", input)
    return apply_view(ViewAsReal(input._offset), input)


@autocast_wide
def view_as_complex(input: Tensor) -> Tensor:
    tensor_spec("view_as_complex", input)
    return apply_view(ViewAsComplex(input._offset), input)


def real(input: Tensor) -> Tensor:
    return view_as_real(input).select(-1, 0) if tensor_spec("real", input).dtype.is_complex else input


def imag(input: Tensor) -> Tensor:
    if not tensor_spec("imag", input).dtype.is_complex:
        raise RuntimeError(f"imag is not implemented for tensors with non-complex dtypes, such as {input.dtype}")
    return view_as_real(input).select(-1, 1)


def conj(input: Tensor) -> Tensor:
    """A real tensor itself. For a complex one, a copy: there is no lazy conjugation."""
    return apply(_CONJ, input) if tensor_spec("conj", input).dtype.is_complex else input


def conj_physical(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return deliver("conj_physical", conj(input), out)


def conj_physical_(input: Tensor) -> Tensor:
    return input.copy_(conj(input)) if input._spec.dtype.is_complex else input


def resolve_conj(input: Tensor) -> Tensor:
    """`input` itself, since no conjugation or negation is ever left pending."""
    tensor_spec("resolve_conj", input)
    return input


def is_conj(input: Tensor) -> bool:
    tensor_spec("is_conj", input)
    return False


def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    return deliver("complex", apply(_COMPLEX, real, imag), out)


@autocast_wide
def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    _require_parts("polar", tensor_spec("polar", abs))
    require_same_dtype("polar", abs=abs._spec, angle=tensor_spec("polar", angle))
    return deliver("polar", complex(abs * angle.cos(), abs * angle.sin()), out)


def angle(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    x = input if tensor_spec("angle", input).dtype.is_complex else as_floating("angle", input)
    return deliver("angle", apply(_ANGLE, x), out)


def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
    spec = tensor_spec("adjoint", input)
    if spec.ndim == 1:
        raise RuntimeError(f"adjoint is only supported on matrices or batches of matrices, not shape {spec.shape}")
    return conj(input.transpose(-2, -1) if spec.ndim else input)


def matrix_adjoint(input: Tensor) -> Tensor:
    """`Tensor.H`."""
    if input._spec.ndim not in (0, 2):
        raise RuntimeError(f"H is only supported on matrices, not shape {input._spec.shape}. For batches, use mH")
    return adjoint(input)
