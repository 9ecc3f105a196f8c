import numpy as np
import torch
from torch.testing import assert_close

from distrec.layers.batch import Batch
from distrec.layers.softmax import softmax_loss
from tests.support import awkward_rows


def test_the_loss_and_its_gradient_are_torchs():
    torch.manual_seed(0)
    batch = Batch.of(awkward_rows(np.random.default_rng(0), 7, 9, 0.4))
    pattern, logits = batch.pattern, (30 * torch.randn(7, 9)).requires_grad_()
    ours = softmax_loss(logits.clone(), pattern, pattern.cols, batch.vals)
    theirs = -(logits.log_softmax(1)[pattern.rows, pattern.cols] * batch.vals).sum()
    assert_close(ours, theirs)
    gradients = (torch.autograd.grad(3 * loss, logits) for loss in (ours, theirs))
    assert_close(*gradients, atol=1e-3, rtol=1e-4)
