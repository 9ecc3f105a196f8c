"""What a column means is told from its name and its values, or asked."""

import numpy as np
import pandas as pd
import pytest

from distrec import DistrecError
from tests.data.reading.files import PAIRS, STARS, bare, prepared, read, values_of, written
from tests.support import entries

YES = np.arange(120) % 3 > 0
PLAYS = np.geomspace(1, 100_000, 120).round().astype(int)
FEW_PLAYS = np.where(np.arange(120) % 10, 1 + np.arange(120) % 2, 40)


def confidences(counts):
    return pytest.approx(values_of(PAIRS, np.log2(1 + counts)))


@pytest.mark.parametrize(
    "source",
    [PAIRS.assign(rating=1), bare(PAIRS.assign(rating=1.0)), PAIRS.assign(stars=5)],
    ids=["ones", "no header", "fives"],
)
def test_a_rating_that_never_varies_is_no_rating(tmp_path, source):
    about, found = read(source, tmp_path)
    assert (about["feedback"], found) == ("implicit", values_of(PAIRS))


@pytest.mark.parametrize("parts", [1, 3])
def test_ratings_that_are_sorted_are_still_ratings(tmp_path, parts):
    at = np.arange(600_000)
    frame = pd.DataFrame({"user": at // 600, "item": at % 600, "rating": 1 + (at > 590_000)})
    for part, rows in enumerate(np.array_split(at, parts)):
        written(tmp_path, bare(frame.iloc[rows]), f"in/{part}.csv")
    assert prepared(tmp_path / "in", tmp_path)["feedback"] == "explicit"


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [
        ("clicked", True, False),
        ("clicked", 1, 0),
        ("is_purchase", "Y", "N"),
        ("label", 1, -1),
        ("liked", "x", ""),
        ("clicks", "TRUE", "FALSE"),
        ("rating", "like", "dislike"),
        (None, "ja", "nein"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"feedback": "implicit"}], ids=["", "implicit"])
def test_only_rows_that_say_yes_are_interactions(tmp_path, name, yes, no, options):
    frame = PAIRS.assign(**{name or "unnamed": np.where(YES, yes, no)})
    about, found = read(frame.to_csv(index=False, header=bool(name)), tmp_path, **options)
    assert (found, about["dropped"]) == (values_of(PAIRS[YES]), {"rows that say no": 40})


def test_booleans_in_a_table_say_yes_and_no(tmp_path):
    assert read(PAIRS.assign(clicked=YES), tmp_path)[1] == values_of(PAIRS[YES])


def test_a_rare_yes_far_down_is_found(tmp_path):
    frame = pd.concat([PAIRS.assign(clicked="")] * 3 + [PAIRS[YES].assign(clicked="yes")])
    assert read(frame.to_csv(index=False), tmp_path)[1] == values_of(PAIRS[YES])


def test_yes_and_no_beside_a_rating_say_nothing(tmp_path):
    assert read(STARS.assign(liked=YES), tmp_path)[1] == values_of(STARS, STARS["rating"])


# A source, the answer that its question offers, and what is then read.
AMBIGUOUS = {
    "plays": (bare(PAIRS.assign(n=PLAYS)), "columns user,item,count", confidences(PLAYS)),
    "few plays": (
        bare(PAIRS.assign(n=FEW_PLAYS)),
        "columns user,item,count",
        confidences(FEW_PLAYS),
    ),
    "plays called ratings": (
        PAIRS.assign(rating=PLAYS),
        'columns "count=rating"',
        confidences(PLAYS),
    ),
    "large ratings": (bare(PAIRS.assign(n=PLAYS)), "feedback explicit", values_of(PAIRS, PLAYS)),
    "1 and 0": (bare(PAIRS.assign(n=YES * 1)), "columns user,item,count", values_of(PAIRS[YES])),
    "an unknown yes": (PAIRS.assign(kept=YES), 'columns "count=kept"', values_of(PAIRS[YES])),
    "an idle yes": (PAIRS.assign(mobile=YES), 'columns "count=-"', values_of(PAIRS)),
    "an index": (
        bare(STARS, index=True),
        "columns -,user,item,rating",
        values_of(STARS, STARS["rating"]),
    ),
    "an index from 1": (
        bare(PAIRS.set_axis(range(1, 121)), index=True),
        "columns -,user,item",
        values_of(PAIRS),
    ),
}


@pytest.mark.parametrize("kind", AMBIGUOUS)
def test_what_is_ambiguous_is_asked_and_the_answer_works(tmp_path, kind):
    source, answer, expected = AMBIGUOUS[kind]
    with pytest.raises(DistrecError, match=f"--{answer}"):
        read(source, tmp_path)
    option, value = answer.replace('"', "").split()
    assert read(source, tmp_path, **{option: value})[1] == expected


def test_an_index_is_asked_about_when_short_or_shuffled(tmp_path):
    shuffled = pd.concat([STARS] * 10, ignore_index=True).sample(frac=1, random_state=0)
    for text in ("0,196,242,3\n1,186,302,3\n2,22,377,1\n", bare(shuffled, index=True)):
        with pytest.raises(DistrecError, match="number the rows"):
            read(text, tmp_path)


@pytest.mark.parametrize(
    "ratings",
    [
        STARS["rating"] * 2,
        STARS["rating"] * 20,
        STARS["rating"] / 2,
        STARS["rating"] - 3,
        (STARS["rating"] - 3) * 4.75,
        np.where(YES, 0, STARS["rating"] + 5),
    ],
    ids=["to 10", "to 100", "halves", "around 0", "Jester's", "mostly 0"],
)
def test_ordinary_scales_are_ratings_with_no_question(tmp_path, ratings):
    assert read(bare(PAIRS.assign(rating=ratings)), tmp_path)[1] == values_of(PAIRS, ratings)


@pytest.mark.parametrize("written_as", [19980422, "19980422003000", "22 Apr 1998"])
def test_dates_in_the_third_column_are_times(tmp_path, written_as):
    about, _ = read(bare(PAIRS.assign(time=written_as)), tmp_path)
    days = pd.to_datetime(entries(tmp_path / "out")["time"], unit="ms").dt.strftime("%F")
    assert (about["feedback"], set(days)) == ("implicit", {"1998-04-22"})


@pytest.mark.parametrize("first", ["alice,apple", "guest,book"])
def test_a_first_row_that_may_be_a_header_is_asked_about(tmp_path, first):
    text = f"{first}\n" + bare("x" + PAIRS.astype(str))
    with pytest.raises(DistrecError, match="--header yes or --header no"):
        read(text, tmp_path, columns="user,item")
    assert len(read(text, tmp_path / "no", header="no")[1]) == 121
    assert len(read(text, tmp_path / "yes", columns="user,item", header=True)[1]) == 120


def test_a_first_row_whose_id_comes_again_is_data(tmp_path):
    text = "alice,apple\nalice,x1\n" + bare("x" + PAIRS.astype(str))
    assert len(read(text, tmp_path, columns="user,item")[1]) == 122


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("user,item,plays\na,x,1.500\na,y,3\nb,x,7\nb,y,1\n", {"comma": 1500, "point": 1.5}),
        ("user;item;plays\na;x;12,250\na;y;3\nb;x;7\nb;y;1\n", {"point": 12250, "comma": 12.25}),
    ],
)
def test_a_count_that_may_be_in_the_thousands_is_asked_about(tmp_path, text, answers):
    with pytest.raises(DistrecError, match=f"line 2.*pass --decimal {next(iter(answers))}"):
        read(text, tmp_path, skip_bad_rows=True)
    for decimal, count in answers.items():
        _, found = read(text, tmp_path / decimal, decimal=decimal)
        assert found["a", "x"] == pytest.approx(np.log2(1 + count))


def test_fractions_among_fractions_are_fractions(tmp_path):
    weights = np.arange(1, 121) / 8
    assert read(PAIRS.assign(weight=weights).to_csv(index=False), tmp_path)[1] == confidences(
        weights
    )


@pytest.mark.parametrize(
    "options",
    [{"columns": "count=n"}, {"columns": "user,item,rating,count", "feedback": "implicit"}],
)
def test_a_count_that_is_named_beside_a_rating_is_used(tmp_path, options):
    assert read(STARS.assign(n=PLAYS), tmp_path, **options)[1] == confidences(PLAYS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_user": 3, "split": "random"}, "--per-user has no effect"),
        ({"per_user": 10, "test_from": "2020-01-01"}, "--per-user has no effect"),
        ({"test_share": 0.2, "test_from": "2020-01-01"}, "--test-share has no effect"),
        ({"test_share": 0.2, "split": "per-user"}, "--test-share has no effect"),
        ({"valid_share": 0.2, "valid": STARS}, "--valid-share has no effect"),
        ({"test_share": 0.2, "test": STARS}, "--test-share has no effect with --test"),
        ({"valid_share": 0.2, "split": "netflix-1y"}, "--valid-share has no effect"),
        ({"valid_share": 0.2, "test": STARS, "test_from": "2020"}, "--valid-share has no effect"),
        ({"split_seed": 1, "split": "time"}, "--split-seed has no effect"),
        ({"split_seed": 1, "valid": STARS}, "--split-seed has no effect"),
        ({"items_encoding": "latin-1"}, "--items-encoding has no effect"),
        ({"words": 10}, "--words has no effect"),
        ({"time_format": "%d/%m/%Y"}, "--time-format would be unused"),
        ({"encoding": "latin-1"}, "--encoding would be unused"),
        ({"columns": "rating=rating,count=n"}, "has a rating and a count"),
        ({"columns": "count=n", "threshold": 3}, "count in --columns would be unused"),
        ({"columns": "user=user,user=n"}, "repeats a role"),
        ({"columns": "user,item,rating,-,time"}, "lists more than"),
    ],
)
def test_an_option_with_no_effect_is_refused(tmp_path, options, message):
    with pytest.raises(DistrecError, match=message):
        prepared(STARS.assign(n=PLAYS), tmp_path, **options)


def test_names_for_a_file_with_no_header_are_refused(tmp_path):
    with pytest.raises(DistrecError, match="has no header"):
        read(bare(STARS), tmp_path, columns="count=plays")
