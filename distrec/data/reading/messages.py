"""Messages quote the user's files, which may hold anything."""

from distrec.errors import DistrecError
from distrec.progress import printable


class InputError(DistrecError):
    """A file, table or option that cannot be read as it is. The message is safe to print."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))
