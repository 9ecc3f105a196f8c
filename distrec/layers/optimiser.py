"""One optimiser for every parameter, wide or not, alone or among workers."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from distrec.kernels.backend import Gradient
from distrec.kernels.pattern import merged, row_by_row
from distrec.layers.batch import sent
from distrec.layers.optimiser_state import DeferredState, OptimiserState, ParameterOptions
from distrec.layers.sparse_linear import wide_layers
from distrec.parallel.group import Group
from distrec.settings.job import Train


@dataclass(frozen=True)
class Loss:
    """A worker's share of a loss. The step descends the sum of totals over the sum of counts."""

    total: Tensor
    count: Tensor | float


class Optimiser(nn.Module):
    """Gives every worker the update that one worker would make on all their rows."""

    def __init__(
        self,
        model: nn.Module,
        options_of: Callable[[str], ParameterOptions | None],
        train: Train,
        group: Group,
    ) -> None:
        super().__init__()
        self.group, self.states, layers = group, [], wide_layers(model)
        for name, weight in model.named_parameters():
            if (options := options_of(name)) is None:
                continue
            if name in layers and train.optimizer == "momentum":
                state: OptimiserState = DeferredState(weight, layers[name], options, train)
            else:
                state = OptimiserState(weight, layers.get(name), options, train)
            self.states.append(state)
            self.add_module(name.replace(".", "-"), state)

    def step(self, loss: Loss, rate: float) -> Tensor:
        """Descend a loss. Returns its value over all workers."""
        device = loss.total.device
        return self.descend(
            loss, lambda state: sent(torch.tensor(state.next_coefficients(rate)), device)
        )

    def descend(self, loss: Loss, coefficients_of: Callable[[OptimiserState], Tensor]) -> Tensor:
        """The device's part of a step. With one worker, the host never waits for it."""
        totals = torch.stack([loss.total.detach(), loss.total.new_zeros(()) + loss.count])
        self.group.sum(totals)
        count = totals[1] + (totals[1] == 0)
        (loss.total / count).backward()
        gradients: dict[OptimiserState, list[Gradient]] = {state: [] for state in self.states}
        shares = []
        for state in self.states:
            matrix, whole = state.take_dense_gradient(self.group)
            if matrix is not None:
                gradients[state].append(row_by_row(matrix))
                shares += [] if whole else [matrix]
        self.group.sum(*shares)
        # Gathering a wide layer's factors moves far fewer bytes than summing its gradient.
        sparse = [(state, g) for state in self.states for g in state.take_sparse_gradients()]
        for tensors in self.group.gather([tensor for _, g in sparse for tensor in g]):
            for at, (state, _) in enumerate(sparse):
                gradients[state].append(Gradient(*tensors[4 * at : 4 * at + 4]))
        for state, parts in gradients.items():
            if parts:
                state.apply_gradient(merged(parts), coefficients_of(state))
        return totals[0] / count
