import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from distrec.layers.noise import Noise
from distrec.parallel.row_split import RowSplit
from tests.support import build_model

SMALL = {"name": "revae", "hidden": 6, "latent": 4, "dropout": 0, "identity_start": False}
NOISE = Noise(0, torch.arange(20_000).int(), RowSplit())


def test_the_code_is_sampled_and_pays_the_kl_divergence(stars):
    model, x = (
        build_model(stars, SMALL | {"kl_weight": 0.5}, {}),
        torch.randn(1, 6).expand(20_000, 6),
    )
    hidden = torch.sigmoid(x)
    posterior = Normal(hidden @ model.mean.T, (hidden @ model.variance.T / 2).exp())
    sample, penalty = model.middle(x, NOISE)
    assert_close(penalty, 0.5 * kl_divergence(posterior, Normal(0, 1)).sum(), rtol=1e-4, atol=0)
    assert_close(sample.mean(0), posterior.mean[0], atol=0.05, rtol=0)
    assert_close(sample.std(0), posterior.stddev[0], atol=0, rtol=0.03)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_revae_g_has_only_the_hidden_noise(stars, noise):
    model = build_model(stars, SMALL | {"variational": False, "hidden_noise": noise}, {})
    code, penalty = model.middle(torch.zeros(20_000, 6), NOISE)
    assert penalty == 0
    assert_close(code.std(0), noise * model.mean.norm(dim=1), atol=1e-4, rtol=0.03)
