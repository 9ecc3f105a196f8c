"""Results as text on standard output."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import yaml
from rich.cells import cell_len

from distrec.scoring.metrics import HEADLINES

if TYPE_CHECKING:
    from distrec.runs.run import RunManifest


def as_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2, ensure_ascii=False))


def description(about: Mapping[str, Any]) -> None:
    plain = {key: value for key, value in about.items() if key != "leaderboard"}
    print(
        yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, default_flow_style=None), end=""
    )
    table(about.get("leaderboard", []))


def table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Nothing is cut short or wrapped, so that ids can be copied."""
    if not rows:
        return
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())


def lists(tables: Iterable[pa.Table], key: str, titles: Callable[[pa.Array], list[str]]) -> None:
    for each in tables:
        if any(names := titles(each[key])):
            each = each.append_column("title", [names])
        for at, name in enumerate(each.column_names):
            if name.startswith("reason_"):
                pairs = zip(titles(each[name]), each[name].to_pylist(), strict=True)
                each = each.set_column(at, name, [[title or item or "" for title, item in pairs]])
        table(each.to_pylist())


def trained(manifest: "RunManifest", out: str) -> None:
    explicit = manifest.data.feedback == "explicit"
    if len(manifest.main) > 1:
        weights = manifest.weights.rating if explicit else manifest.weights.ranking
        pairs = zip(manifest.main, weights, strict=False)
        print("Weights:", ", ".join(f"{name} {w:#.2g}" for name, w in pairs))
    for name, figure in list(manifest.validation.items())[:1]:
        baseline = "bias baseline" if explicit else "popularity"
        print(f"Validation {name.upper()} {figure:.4f} ({baseline} {manifest.baseline[name]:.4f}).")
    print(f"The run is in {out}.")


def evaluation(result: Mapping[str, Any]) -> None:
    split = {"file": "The file", "test": "Test", "validation": "Validation (there is no test set)"}
    print(f"{split[result['split']]}: {result['ratings']:,} ratings.")
    names = [name for name in HEADLINES if name in result]
    explicit = "rmse" in names
    for baseline, shown in (
        ("bias baseline", [name for name in names if "@" not in name]),
        ("popularity", [n for n in names if "@" in n and (n.endswith("@10") or not explicit)]),
    ):
        if explicit and shown and baseline == "popularity":
            print("Finding the items that users rated above the mean:")
        table(
            [{"": n.upper(), "model": result[n], baseline: result[f"baseline_{n}"]} for n in shown]
        )
    if result.get("unseen"):
        print(
            f"{result['unseen']:,} ratings got the bias estimate: {result['unseen_users']:,} of "
            f"unseen users and {result['unseen_items']:,} of unseen items. RMSE is "
            f"{result['unseen_rmse']:.4f} on them"
            + (f", and {result['seen_rmse']:.4f} on the rest." if "seen_rmse" in result else ".")
        )
    elif result.get("unseen_users") or result.get("unseen_items"):
        print(
            f"{result['unseen_users']:,} are of unseen users, "
            f"and {result['unseen_items']:,} of items with no feedback."
        )
    if result.get("trained_on"):
        print(f"{result['trained_on']:,} pairs were left out, because the run trained on them.")


def comparison(result: Mapping[str, Any]) -> None:
    print(f"Scored {result['events']:,} events.")
    if result["keep_seen"]:
        print(f"{result['repeats']:.0%} of the pairs are repeats, so lists may offer those.")
    rows = [
        {"": measure["metric"].upper()}
        | {key: measure[key] for key in ("users", "old", "new", "difference")}
        | {f"{result['confidence']:.0%} interval": "{:+.4f} to {:+.4f}".format(*interval)}
        for measure in result["measures"]
        if (interval := measure["interval"])
    ]
    table(rows)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return (
            f"{value:.4f}"
            if 0.01 <= abs(value) < 1000 and value != round(value, 2)
            else f"{value:.4g}"
        )
    # A title must not be able to steer the terminal.
    return "" if value is None else "".join(c if c.isprintable() else " " for c in str(value))
