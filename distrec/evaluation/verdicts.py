"""What a comparison of two runs comes to. No torch here."""

from typing import Any

from distrec.errors import DistrecError

Comparison = dict[str, Any]
LEAST_USERS = 20  # with fewer, an interval is too wide to catch even a broken run
STATUSES = {"pass": 0, "worse": 3, "too little": 4}


class Rejected(DistrecError):
    """A run was not promoted. `comparison` has the figures."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__(comparison)
        self.comparison = comparison

    def __str__(self) -> str:
        return f"{in_words(self.comparison)} {self.comparison['old']} stays live."


def in_words(comparison: Comparison) -> str:
    if comparison["verdict"] == "too little":
        users = min(measure["users"] for measure in comparison["measures"])
        return f"There is too little to score: {users} user(s), where {LEAST_USERS} are needed."
    worse = " and ".join(m["metric"].upper() for m in comparison["measures"] if m["worse"])
    how = f"worse in {worse}," if worse else "not worse"
    return f"The new run is {how} beyond the noise."
