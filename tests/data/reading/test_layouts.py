"""Lists and matrices are read with their option, and never misread without it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import io, sparse

import distrec
from distrec import DistrecError
from distrec.data.reading.events import EventReader
from distrec.data.reading.ratings import BadRows
from distrec.settings.data import Preparing
from tests.data.reading.files import PAIRS, STARS, read, values_of, written

SOME = PAIRS[np.arange(120) % 6 <= PAIRS["user"] % 6]
LISTS = SOME.astype(str).groupby("user")["item"].agg(list)
WIDE = STARS.pivot(index="user", columns="item", values="rating")
NAMED = WIDE.rename(index="u{}".format, columns="film {}".format)


def lines(after_user, between=None, lists=LISTS):
    rows = (user + after_user + (between or after_user).join(own) for user, own in lists.items())
    return "\n".join(rows) + "\n"


LIST_FORMS = {
    "spaces": lines(" "),
    "commas": lines(","),
    "tabs and CRLF": lines("\t").replace("\n", "\t\r\n"),
    "a tab, then spaces": lines("\t", " "),
    "a space, then commas": lines(" ", ","),
    "a colon": lines(": ", " "),
    "a header": "user,items\n" + lines(",", "|"),
    "a comment": "# a user, then items\n" + lines(" "),
    "pandas's lists": LISTS.to_csv(),
}


@pytest.mark.parametrize("form", LIST_FORMS)
@pytest.mark.parametrize("skip", [False, True])
def test_lists_need_their_option(tmp_path, form, skip):
    with pytest.raises(DistrecError, match="--layout lists"):
        read(LIST_FORMS[form], tmp_path, skip_bad_rows=skip)
    assert read(LIST_FORMS[form], tmp_path, layout="lists")[1] == values_of(SOME)


@pytest.mark.parametrize("length", [2, 3, 6])
def test_lists_of_one_length_are_not_misread(tmp_path, length):
    lists = (PAIRS + 200).astype(str).groupby("user")["item"].agg(lambda own: [*own][:length])
    with pytest.raises(DistrecError, match="--layout lists"):
        read(lines(" ", lists=lists), tmp_path)


def test_two_short_lists(tmp_path):
    with pytest.raises(DistrecError, match="--layout lists"):
        read("0 13 27 5\n1 4 13\n", tmp_path)


def test_lists_keep_their_order_and_count_users_with_no_items(tmp_path):
    path = written(tmp_path, 'ann,Up,"Good, Bad",Star Wars,Up\nbob\ncy,Dune\n')
    reader = EventReader(Preparing(layout="lists"), BadRows(), None)
    events = pa.concat_tables(reader.read(*reader.sources(path)))
    assert events["item"].to_pylist() == ["Up", "Good, Bad", "Star Wars", "Up", "Dune"]
    assert +reader.dropped == {"users with no items": 1}


@pytest.mark.parametrize("layout", ["lists", "matrix"])
def test_a_layout_that_the_header_contradicts_is_refused(tmp_path, layout):
    with pytest.raises(DistrecError, match=f"Leave out --layout {layout}"):
        read(STARS.to_csv(index=False), tmp_path, layout=layout)


def test_lists_in_a_table(tmp_path):
    wide = LISTS.apply(pd.Series)
    assert read(wide, tmp_path, layout="lists")[1] == values_of(SOME)


def test_lists_of_uneven_length_stop_at_their_line(tmp_path):
    text = '{"user": 1, "items": [1, 2], "ratings": [3, 4]}\n'
    with pytest.raises(DistrecError, match="line 2: its lists differ in length"):
        read(text + text.replace("3, ", ""), tmp_path)


MATRIX_FORMS = {
    "a DataFrame": WIDE,
    "a column of users": WIDE.reset_index(),
    "text": WIDE.to_csv(),
    "an empty corner": WIDE.rename_axis(None).to_csv(sep="\t"),
    "NA for empty": WIDE.to_csv(na_rep="NA", sep=";", decimal=","),
    "zeros for empty": WIDE.fillna(0).to_csv(),
    "a delimiter at the end": WIDE.to_csv().replace("\n", ",\n"),
    "totals": pd.concat([WIDE, WIDE.sum().to_frame("Total").T]).to_csv(),
    "items down": WIDE.T.to_csv(),
}


@pytest.mark.parametrize("form", MATRIX_FORMS)
def test_a_matrix_needs_its_option(tmp_path, form):
    with pytest.raises(DistrecError, match="--layout matrix"):
        read(MATRIX_FORMS[form], tmp_path)
    found = read(MATRIX_FORMS[form], tmp_path, layout="matrix")[1]
    assert found == values_of(STARS, STARS["rating"])


@pytest.mark.parametrize(
    ("source", "user", "item"),
    [
        (NAMED.to_csv(), "u101", "film 8"),
        (NAMED.to_csv(index=False), "0", "film 8"),
        (WIDE.to_csv(index=False), "0", "8"),
        (WIDE.to_csv(header=False), "101", "7"),
        (NAMED.to_csv(header=False), "u101", "7"),
        (pd.DataFrame(WIDE.to_numpy()), "0", "7"),
    ],
    ids=["names", "a row of names", "a row of ids", "a column of ids", "a column of names", "none"],
)
def test_a_matrix_counts_the_ids_that_it_lacks(tmp_path, source, user, item):
    with pytest.raises(DistrecError, match="--layout matrix"):
        read(source, tmp_path)
    found = read(source, tmp_path, layout="matrix")[1]
    assert (len(found), found[user, item]) == (120, WIDE[8][101])


def test_a_matrix_of_ones_and_zeros_is_interactions(tmp_path):
    about, found = read(WIDE.notna().astype(int), tmp_path, layout="matrix")
    assert (about["feedback"], found) == ("implicit", values_of(PAIRS))


@pytest.mark.parametrize("form", ["csr", "coo", "lil", "npz", "mtx"])
@pytest.mark.parametrize("rated", [True, False])
def test_sparse_matrices(tmp_path, form, rated):
    values = STARS["rating"] if rated else np.ones(120)
    first = int(form == "mtx")  # Matrix Market counts from 1
    source = sparse.csr_array((values, (STARS["user"] - first, STARS["item"] - first)))
    if form == "mtx":
        io.mmwrite(tmp_path / "m.mtx", source, "By hand", None if rated else "pattern")
    elif form == "npz":
        sparse.save_npz(tmp_path / "m.npz", source)
    about, found = read(next(tmp_path.iterdir(), None) or source.asformat(form), tmp_path)
    assert found == values_of(STARS, values)
    assert about["feedback"] == ("explicit" if rated else "implicit")


@pytest.mark.parametrize(
    ("layout", "text", "pairs"), [("lists", lines(" "), SOME), ("matrix", WIDE.to_csv(), PAIRS)]
)
def test_a_run_reads_its_layout_again_and_pairs_too(tmp_path, layout, text, pairs):
    path = written(tmp_path, text)
    model = distrec.train(path, tmp_path / "run", layout=layout, epochs=1, quiet=True)
    bare, headed = (written(tmp_path, pairs.to_csv(index=False, header=h), f"{h}") for h in (0, 1))
    for source in (path, pairs, bare, headed):
        assert values_of(model.predict(source)) == values_of(pairs)
