"""One optimiser for every parameter, wide or not, alone or among workers."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from distrec.kernels.pattern import merged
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
    """Gives every worker the update that one worker would make on the whole batch."""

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
                state: OptimiserState = DeferredState(name, weight, layers[name], options, train)
            else:
                state = OptimiserState(name, weight, layers.get(name), options, train)
            self.states.append(state)
            self.add_module(name.replace(".", "-"), state)

    def step(self, loss: Loss, rate: float) -> Tensor:
        """Descend a loss. Returns its value over all workers."""
        device = loss.total.device
        return self.descend(
            loss, lambda state: sent(torch.tensor(state.next_coefficients(rate)), device)
        )

    def descend(self, loss: Loss, coefficients_of: Callable[[OptimiserState], Tensor]) -> Tensor:
        """The device's part of a step. The host never waits for it."""
        loss.total.backward()
        totals = torch.stack([loss.total.detach(), loss.total.new_zeros(()) + loss.count])
        gradients = {state: state.take_gradients() for state in self.states}
        # Every worker has a copy of what is not a wide layer, and a part of its gradient.
        copied = [g.factor for s in self.states if not s.sharded_state for g in gradients[s]]
        self.group.sum(totals, *(each for each in copied if len(each) == 1))
        wait = self.group.start_sum(*(each for each in copied if len(each) > 1))
        scale = 1 / (totals[1] + (totals[1] == 0))

        def update(sharded: bool) -> None:
            for state, parts in gradients.items():
                if parts and bool(state.sharded_state) == sharded:
                    gradient = merged(parts)
                    gradient = gradient._replace(vals=gradient.vals * scale)
                    state.apply_gradient(gradient, coefficients_of(state))

        update(sharded=True)
        wait()
        update(sharded=False)
        return totals[0] * scale
