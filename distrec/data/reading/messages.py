"""Messages quote the user's files, which may hold anything."""

from distrec.errors import DistrecError


class InputError(DistrecError):
    """A file, table or option that cannot be read as it is. The message is safe to print."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def printable(text: str) -> str:
    """Control characters, which a terminal would obey, are spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
