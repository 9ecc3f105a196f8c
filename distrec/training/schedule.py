"""The learning rate at each point of a run."""

import math

from distrec.settings.job import Train

_RISE = 0.3  # the share of one cycle that climbs to the peak
_FLOOR = 0.04  # the share of the peak that it starts from


def put_back_epochs(train: Train) -> int:
    return min(round(train.put_back * train.epochs), train.epochs - 1)


def learning_rate(train: Train, position: float, putting_back: bool) -> float:
    """`position` counts epochs, with their fractions, from the start of the stage."""
    if putting_back:
        return train.put_back_lr * train.lr * _cycle(position / put_back_epochs(train))
    if train.schedule == "steps":
        return train.lr * train.gamma ** sum(position >= epoch for epoch in train.milestones)
    return train.lr * _cycle(position / (train.epochs - put_back_epochs(train)))


def _cycle(done: float) -> float:
    if done < _RISE:
        return _FLOOR + (1 - _FLOOR) * (1 - math.cos(math.pi * done / _RISE)) / 2
    return (1 + math.cos(math.pi * (done - _RISE) / (1 - _RISE))) / 2
