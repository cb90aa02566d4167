"""Schedules for the learning rate.

Most give the next rate from the present one, so that several can act on one optimizer. Their attributes are their
`state_dict`, and so keep PyTorch's names.
"""

from rushlight.optim.lr_scheduler.base import LRScheduler as LRScheduler, _LRScheduler as _LRScheduler
from rushlight.optim.lr_scheduler.combined import ChainedScheduler as ChainedScheduler, SequentialLR as SequentialLR
from rushlight.optim.lr_scheduler.cyclic import (
    CosineAnnealingLR as CosineAnnealingLR,
    CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts,
    CyclicLR as CyclicLR,
    OneCycleLR as OneCycleLR,
)
from rushlight.optim.lr_scheduler.plain import (
    ConstantLR as ConstantLR,
    ExponentialLR as ExponentialLR,
    LambdaLR as LambdaLR,
    LinearLR as LinearLR,
    MultiplicativeLR as MultiplicativeLR,
    MultiStepLR as MultiStepLR,
    PolynomialLR as PolynomialLR,
    StepLR as StepLR,
)
from rushlight.optim.lr_scheduler.plateau import ReduceLROnPlateau as ReduceLROnPlateau
from rushlight.optim.optimizer import Optimizer as Optimizer
