"""Why an item is in a list: the items of the history without which it would score least.

This asks only for scores, so it suits any scorer and any blend.
"""

import numpy as np
from numpy.typing import NDArray

from distrec.data.rows import Rows, Split
from distrec.models.scorer import Histories
from distrec.scoring.blend import Blend

REASONS = 3  # for each listed item
CANDIDATES = 500  # the newest items of a history, since each costs a pass over the whole of it
_BLOCK_ENTRIES = 1 << 19


def reasons(blend: Blend, histories: Histories, lists: NDArray) -> NDArray[np.int64]:
    """[users, n, REASONS] for lists [users, n], the strongest first, and -1 where they run out."""
    found = np.full((*lists.shape, REASONS), -1)
    events = histories.up_to(max(blend.reads)).events
    events = events.with_columns(splits=np.full(len(events.cols), Split.TRAIN))
    for user, (history, items) in enumerate(zip(events.chunks(1), lists, strict=True)):
        newest = histories.feedback.sequences(history).cols[::-1]
        candidates = newest[np.sort(np.unique(newest, return_index=True)[1])][:CANDIDATES]
        items = items[items >= 0]
        if len(candidates) == 1:
            found[user, : len(items), 0] = candidates[0]
        elif len(candidates) and len(items):
            scores = _scores_without(blend, history, np.append(-1, candidates), items)
            losses = (scores[0] - scores[1:]).T
            order = np.argsort(-losses, 1, kind="stable")[:, :REASONS]
            helped = np.take_along_axis(losses, order, 1) > 0
            found[user, : len(items), : order.shape[1]] = np.where(helped, candidates[order], -1)
    return found


def _scores_without(blend: Blend, history: Rows, left_out: NDArray, items: NDArray) -> NDArray:
    """[left_out, items]: the items' scores for one user, with one item of the history gone."""
    parts, size = [], _BLOCK_ENTRIES // len(history.cols) + 1
    for some in np.split(left_out, range(size, len(left_out), size)):
        copies = history.take(np.zeros(len(some), int))
        rest = blend.histories(copies.where(copies.cols != some[copies.positions]), stored=False)
        at = np.repeat(np.arange(len(some), dtype=np.int32), len(items))
        scored = blend.score(rest, at, np.tile(items, len(some)).astype(np.int32))
        parts.append(scored.predicted.reshape(len(some), -1))
    return np.concatenate(parts)
