"""One optimiser for every parameter, wide or not, alone or among workers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from distrec.kernels.backend import Gradient
from distrec.kernels.pattern import merged, row_by_row
from distrec.models.base import Loss, Model
from distrec.models.batch import sent
from distrec.models.group import Group
from distrec.settings.job import Train
from distrec.training.slots import DeferredSlot, Slot


class Optimiser(nn.Module):
    """Gives every worker the update that one worker would make on all their rows."""

    def __init__(self, model: Model, train: Train, group: Group) -> None:
        super().__init__()
        self.group, self.slots, tables = group, [], model.wide_tables()
        for name, weight in model.named_parameters():
            if (treatment := model.treatment(name)) is None:
                continue
            if name in tables and train.optimizer == "momentum":
                slot: Slot = DeferredSlot(weight, tables[name], treatment, train)
            else:
                slot = Slot(weight, tables.get(name), treatment, train)
            self.slots.append(slot)
            self.add_module(name.replace(".", "-"), slot)

    def step(self, loss: Loss, rate: float) -> Tensor:
        """Descend a loss. Returns its value over all workers."""
        device = loss.total.device
        return self.descend(loss, lambda slot: sent(torch.tensor(slot.next_rule(rate)), device))

    def descend(self, loss: Loss, rule_of: Callable[[Slot], Tensor]) -> Tensor:
        """The device's part of a step. With one worker, the host never waits for it."""
        totals = torch.stack([loss.total.detach(), loss.total.new_zeros(()) + loss.count])
        self.group.sum(totals)
        count = totals[1] + (totals[1] == 0)
        (loss.total / count).backward()
        gradients: dict[Slot, list[Gradient]] = {slot: [] for slot in self.slots}
        shares = []
        for slot in self.slots:
            matrix, whole = slot.take_dense_gradient(self.group)
            if matrix is not None:
                gradients[slot].append(row_by_row(matrix))
                shares += [] if whole else [matrix]
        self.group.sum(*shares)
        # Gathering a wide layer's factors moves far fewer bytes than summing its gradient.
        sparse = [(slot, g) for slot in self.slots for g in slot.take_sparse_gradients()]
        for tensors in self.group.gather([tensor for _, g in sparse for tensor in g]):
            for at, (slot, _) in enumerate(sparse):
                gradients[slot].append(Gradient(*tensors[4 * at : 4 * at + 4]))
        for slot, parts in gradients.items():
            if parts:
                slot.apply_gradient(merged(parts), rule_of(slot))
        return totals[0] / count
