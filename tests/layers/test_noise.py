"""Keyed noise is as good as drawn noise, and is new each time."""

import numpy as np
import torch
from scipy import stats

import distrec
from distrec.layers.noise import Noise, normal, numbers, random_table
from distrec.parallel.group import Group
from distrec.parallel.row_split import RowSplit

IDS, LIKE = numbers(500, torch.device("cpu")), torch.empty(500, 500)


def test_it_is_uniform_and_independent():
    noise = Noise(7, IDS, RowSplit())
    first, second = noise.for_vectors(LIKE).numpy(), noise.for_vectors(LIKE).numpy()
    assert 0 < first.min() < first.max() < 1
    assert stats.kstest(first.ravel(), "uniform").pvalue > 0.001
    next_key = Noise(8, IDS, RowSplit()).for_vectors(LIKE).numpy()
    for other in second, next_key, np.roll(first, 1, 0), np.roll(first, 1, 1):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.008
    assert stats.kstest(normal(torch.tensor(first)).ravel(), "norm").pvalue > 0.001


def test_integers_reach_every_item_of_a_huge_catalogue():
    drawn = Noise(7, IDS, RowSplit()).integers(1 << 30, 100_000).numpy()
    assert stats.chisquare(np.bincount(drawn % 128)).pvalue > 0.001
    assert stats.chisquare(np.bincount(drawn >> 23)).pvalue > 0.001


def test_first_weights_have_the_scale_that_is_asked():
    assert abs(random_table(3000, 100, Group(), 0.5).std() - 0.5) < 0.005
    assert abs(random_table(3000, 100, Group()).std() / (2 / 3100) ** 0.5 - 1) < 0.01


def test_masks_change_from_epoch_to_epoch(stars, tmp_path, monkeypatch):
    masks, draw = [], Noise.for_entries

    def noted(noise, pattern, like):
        drawn = draw(noise, pattern, like)
        masks.append(drawn[pattern.broadcast(noise.ids).argsort(stable=True)] < 0.5)
        return drawn

    monkeypatch.setattr(Noise, "for_entries", noted)
    settings = {"train.batch_size": 1000, "train.put_back": 0, "model.layers": [4]}
    distrec.train(stars, tmp_path, settings=settings, epochs=2, quiet=True)
    assert 0.45 < (masks[0] == masks[1]).float().mean() < 0.55
