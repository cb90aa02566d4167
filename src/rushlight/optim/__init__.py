"""Optimizers."""

from rushlight.optim.adam import Adam as Adam, AdamW as AdamW
from rushlight.optim.optimizer import Optimizer as Optimizer
from rushlight.optim.sgd import SGD as SGD
