"""torch's fused Adam step on plain tensors.

Its optimiser classes take a second to import a compiler, and longer over each step's bookkeeping than over the step.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Changes `values` in place. `decay` is AdamW's."""

    def __init__(self, values: list[Tensor], rate: float, betas: tuple[float, float], decay: float = 0.0) -> None:
        self._values, self._rate = values, rate
        self._moments = [[torch.zeros_like(value) for value in values] for _ in range(2)]
        self._steps = [value.new_zeros(()) for value in values]
        self._options: dict[str, Any] = {"beta1": betas[0], "beta2": betas[1], "eps": 1e-8, "weight_decay": decay}
        self._options |= {"decoupled_weight_decay": True, "fused": True, "amsgrad": False, "maximize": False}

    def step(self, slopes: list[Tensor], pace: float = 1.0) -> None:
        first, second = self._moments
        adam(self._values, slopes, first, second, [], self._steps, lr=pace * self._rate, **self._options)
