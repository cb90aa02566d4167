"""The multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Mapping

from rushlight.core.spec import broadcast_shapes
from rushlight.distributions import constraints
from rushlight.distributions.distribution import Distribution, Shape
from rushlight.distributions.normal import LOG_ROOT_TAU
from rushlight.distributions.utils import lazy_property, only_one
from rushlight.ops.linalg.factoring import cholesky
from rushlight.ops.linalg.matrices import diagonal, identity
from rushlight.ops.linalg.solving import cholesky_inverse, solve_triangular
from rushlight.tensor import Tensor


class MultivariateNormal(Distribution):
    """Whichever matrix is given, the work is done by the covariance's Cholesky factor, which is not broadcast."""

    arg_constraints: Mapping[str, constraints.Constraint] = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        ((name, matrix),) = only_one(
            covariance_matrix=covariance_matrix, precision_matrix=precision_matrix, scale_tril=scale_tril
        ).items()
        if not loc.ndim or matrix.ndim < 2:
            raise ValueError(f"loc must hold vectors and {name} matrices, but got {loc.shape} and {matrix.shape}")
        batch_shape = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch_shape, -1)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        if precision_matrix is not None:
            # Factored back to front, the precision is U @ U.mT with U upper, and the inverse of U.mT is our factor.
            upper = cholesky(matrix.flip(-2, -1)).flip(-2, -1)
            matrix = solve_triangular(upper.mT, identity(loc, loc.shape[-1]), upper=False)
        self._unbroadcasted_scale_tril: Tensor = matrix if covariance_matrix is None else cholesky(matrix)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._unbroadcasted_scale_tril.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return (self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT).expand(*self.batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return cholesky_inverse(self._unbroadcasted_scale_tril).expand(*self.batch_shape, -1, -1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + (noise.unsqueeze(-2) @ self._unbroadcasted_scale_tril.mT).squeeze(-2)

    def _log_normalizer(self) -> Tensor:
        return diagonal(self._unbroadcasted_scale_tril).log().sum(-1) + self.event_shape[0] * LOG_ROOT_TAU

    def _whitened_norm(self, columns: Tensor) -> Tensor:
        """The sum of the columns' squared Mahalanobis lengths."""
        factor = self._unbroadcasted_scale_tril
        if factor.ndim > 2:
            return solve_triangular(factor, columns, upper=False).square().sum((-2, -1))
        # As one system, so that the factor's gradient is not first found for each sample.
        whitened = solve_triangular(factor, columns.movedim(-2, 0).flatten(1), upper=False)
        return whitened.square().sum(0).view(columns.shape[:-2] + columns.shape[-1:]).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._whitened_norm((self._checked(value) - self.loc).unsqueeze(-1)) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + 0.5 * self.event_shape[0]).expand(self.batch_shape)
