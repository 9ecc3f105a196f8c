"""The actor between a job's driver and its workers."""


class Mailbox:
    """Carries events to the driver, and the wish to stop the other way.

    Events stay pickled, and this module imports nothing, so that the actor starts without torch.
    """

    def __init__(self) -> None:
        self.events: list[bytes] = []
        self.stopping = False

    def post(self, event: bytes) -> bool:
        self.events.append(event)
        return self.stopping

    def collect(self, stop: bool) -> list[bytes]:
        events, self.events, self.stopping = self.events, [], stop
        return events
