import numpy as np
import pandas as pd
import pytest
import torch

import distrec
from distrec.scoring.top import top_items


@pytest.mark.parametrize("width", [1, 7, 40, 1003])
@pytest.mark.parametrize("n", [1, 3, 10, 50])
def test_the_top_is_that_of_a_full_sort(width, n):
    torch.manual_seed(width + n)
    scores = torch.randn(30, width)
    scores[1] = torch.arange(width)  # the best items are neighbours, and last
    scores[torch.rand(30, width) < torch.linspace(-0.1, 1, 30)[:, None]] = -torch.inf
    best, order = (each[:, :n] for each in scores.sort(descending=True))
    items, values = top_items(scores, n)
    assert values.tolist() == best.tolist()
    assert items.tolist() == order.masked_fill(best == -torch.inf, -1).tolist()


@pytest.mark.parametrize("levels", [1, 3, 40])
@pytest.mark.parametrize("n", [1, 5, 10, 200])
def test_ties_fall_in_the_order_of_the_items(levels, n):
    torch.manual_seed(levels)
    scores = torch.randint(levels, (20, 200)).float()
    order = scores.sort(descending=True, stable=True).indices
    assert top_items(scores, n)[0].tolist() == order[:, :n].tolist()


def test_a_short_list_of_equally_popular_items_starts_the_long_one(tmp_path):
    at = np.arange(600)
    clicks = pd.DataFrame({"user": at % 200, "item": at % 100 + at // 200 * 100})
    model = distrec.train(clicks, tmp_path, model="ease", quiet=True)
    longest = model.recommend("nobody", 300)
    assert longest["score"].nunique() < 5
    for n in 1, 5, 10:
        assert model.recommend("nobody", n).equals(longest[:n])
