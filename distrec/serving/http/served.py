"""A run that is held wholly in memory, and its answers to requests."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.numbered import NumberedEvents
from distrec.data.reading.values import NO_TIME
from distrec.data.rows import Rows
from distrec.data.shards import Shards
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.runs.run import Run
from distrec.serving import audience, predictions
from distrec.serving.attributes import conditions
from distrec.serving.http import messages
from distrec.serving.http.messages import Event, ListBody, ListQuery, Offer
from distrec.serving.lists import Filters, Lister, Lists
from distrec.serving.recommender import Recommender
from distrec.serving.similar import similar_items
from distrec.settings.data import Reading

_POPULAR = "The run knows nothing of this user, so these are popular items."
ListRequest = ListQuery | ListBody


class ShardsInMemory(Shards):
    """So that an answer reads no file, and outlives the run's folder."""

    def __init__(self, stored: Shards, timed: bool) -> None:
        parts = [stored.read(shard, timed) for shard in range(len(stored))]
        self._all = Rows.concat([stored.take(np.array([-1])), *parts])

    def take(self, ids: NDArray[np.integer], timed: bool = True) -> Rows:
        return self._all.take(ids + 1)


class Served:
    def __init__(self, run: Run) -> None:
        self.name = run.folder.name
        self.model = model = Recommender(run, Progress(quiet=True))
        timed = model.blend.reads_order or bool(model.blend.weights.timed)
        model.events = ShardsInMemory(model.events, timed)
        self.reader = model.reader(Reading())
        self.ids, self.titles = (model.items[name].to_pylist() for name in ("id", "title"))
        # What is worked out on first use is worked out now, and a run that cannot answer says so.
        self.lists([ListBody(user=user) for user in model.user_ids.names[:64].to_pylist()])
        self.lists([ListBody(history=[self.ids[int(model.blend.popularity.argmax())]])])

    def lists(self, requests: Sequence[ListRequest]) -> list[messages.ListAnswer]:
        """For requests of one `kind`, in one product."""
        model, first = self.model, requests[0]
        filters, told = self._filters(first)
        lister = Lister(model, replace(filters, keep_seen=first.keep_seen, reasons=first.reasons))
        users = pa.array([request.user or "" for request in requests], pa.string())
        histories = [history_of(request) for request in requests]
        if histories[0]:
            # Each request is a user apart, so that none reads another's history.
            owners = [str(at) for at, history in enumerate(histories) for _ in history]
            given = model.numbered(self._events(owners, [e for each in histories for e in each]))
            places = np.array(given.names.to_pylist(), int)
            given = replace(given, numbers=model.user_ids.numbers(users)[places])
            at = np.argsort(places)
            audiences = [audience.with_history(model, given, at)]
            skipped = audience.skipped(model, given)[at].tolist()
        else:
            audiences, skipped = list(audience.named(model, users, None)), [0] * len(users)
        found = (each for some in audiences for each in self._offers(lister.best(some)))
        return [
            {
                "run": self.name,
                "items": offers,
                "popular": popular,
                "notes": told
                + [f"{lost:,} {audience.SKIPPED}"] * (lost > 0)
                + [_POPULAR] * popular,
            }
            for (offers, popular), lost in zip(found, skipped, strict=True)
        ]

    def similar(self, query: messages.SimilarQuery) -> messages.ItemsAnswer:
        filters, told = self._filters(query)
        found = similar_items(self.model, pa.array([query.item]), filters)
        items, scores = self.model.item_ids.numbers(found["similar"]), found["score"].to_numpy()
        ((offers, _),) = self._offers(Lists(items[None], scores[None], np.zeros(1, bool)))
        return {"run": self.name, "items": offers, "notes": told}

    def predict(self, body: messages.PredictBody) -> messages.PredictAnswer:
        notes: Counter[str] = Counter()
        given: NumberedEvents | None = None
        if history := body.history:
            given = self.model.numbered(self._events([each.user for each in history], history))
            notes[audience.SKIPPED] += int(audience.skipped(self.model, given).sum())
        rows = [{"user": p.user, "item": p.item, "time": _moment(p.time)} for p in body.pairs]
        if rows:
            pairs = pa.Table.from_pylist(rows)
            rows = predictions.predict(self.model, pairs, given, notes).to_pylist()
        told = [f"{count:,} {what}" for what, count in (+notes).items()]
        return {"run": self.name, "predictions": rows, "notes": told}  # type: ignore[typeddict-item]

    def _filters(self, asked: messages.Filtered) -> tuple[Filters, list[str]]:
        """And notes on ids that match no item."""
        listed, told = {}, []
        for name, ids in ("only", asked.only), ("never", asked.never or None):
            if ids is not None:
                listed[name] = pa.array(ids, pa.string())
                if unknown := (self.model.item_ids.numbers(listed[name]) < 0).sum():
                    told.append(f"{unknown:,} id(s) in {name} match no item.")
        return Filters(asked.n, where=conditions(list(asked.where)), **listed), told

    def _events(self, users: list[str], events: Sequence[Event]) -> pa.Table:
        rated = self.reader.remembered.rated
        if not rated and any(event.rating is not None for event in events):
            raise DistrecError("This run has no use for a rating. Give a count, or neither.")
        if rated and any(event.count is not None for event in events):
            raise DistrecError("This run has no use for a count. Give a rating, or neither.")
        liked = self.reader.basket(["any"])["value"][0].as_py()
        values = (event.rating if rated else event.count for event in events)
        return pa.table({
            "user": users,
            "item": [event.item for event in events],
            "value": pa.array([liked if each is None else each for each in values], pa.float32()),
            "time": [_moment(event.time) for event in events],
        })  # fmt: skip

    def _offers(self, lists: Lists) -> list[tuple[list[Offer], bool]]:
        ids, titles = self.ids, self.titles
        scores = lists.scores.astype(float).round(6).tolist()
        offers: list[list[Offer]] = [
            [
                {"item": ids[item], "score": score, "title": titles[item]}
                for item, score in zip(*row, strict=True)
                if item >= 0
            ]
            for row in zip(lists.items.tolist(), scores, strict=True)
        ]
        if lists.reasons is not None:
            for row, whys in zip(offers, lists.reasons.tolist(), strict=True):
                for offer, why in zip(row, whys, strict=False):
                    offer["reasons"] = [{"item": ids[k], "title": titles[k]} for k in why if k >= 0]
        return list(zip(offers, lists.popular.tolist(), strict=True))


def history_of(request: ListRequest) -> list[Event]:
    return request.history if type(request) is ListBody else []


def kind(request: ListRequest) -> tuple[object, ...]:
    """What requests must share to be answered together."""
    options = request.n, request.only, request.never, request.where
    return *options, request.keep_seen, request.reasons, bool(history_of(request))


def _moment(time: datetime | None) -> int:
    """A time without a zone is in UTC, as in files."""
    if time is None:
        return NO_TIME
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)
