"""Requests that arrive together share one product, which reads the items' vectors once for all."""

import asyncio
from collections.abc import Hashable

from distrec.serving.http.following import Follower
from distrec.serving.http.messages import ListAnswer
from distrec.serving.http.served import ListRequest, history_of, kind

_QUICK_IDS = 500  # a request with more would hold up the others


class Batcher:
    """Nobody waits for a batch to fill: it is what came in while the last one was answered.

    Batches run in the event loop, as a thread would have to win the GIL back after every operator.
    """

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self.waiting: dict[Hashable, list[tuple[ListRequest, asyncio.Future[ListAnswer]]]] = {}

    async def answer(self, request: ListRequest) -> ListAnswer:
        ids = len(history_of(request)) + len(request.only or ()) + len(request.never)
        if request.reasons or ids > _QUICK_IDS:
            return (await asyncio.to_thread(self.follower.served.lists, [request]))[0]
        loop, key = asyncio.get_running_loop(), kind(request)
        if key not in self.waiting:
            loop.call_soon(self._answer_all, key)
        self.waiting.setdefault(key, []).append((request, future := loop.create_future()))
        return await future

    def _answer_all(self, key: Hashable) -> None:
        batch = [
            (request, future) for request, future in self.waiting.pop(key) if not future.done()
        ]
        try:
            answers = self.follower.served.lists([request for request, _ in batch]) if batch else []
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            for each in batch:  # so that only the one at fault fails
                self.waiting[key] = [each]
                self._answer_all(key)
        else:
            for (_, future), answer in zip(batch, answers, strict=True):
                future.set_result(answer)
