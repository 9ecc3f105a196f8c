"""Item text, in any script, as bags of words."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import regex
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from distrec.data.rows import Rows

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED_RUN = regex.compile(rf"[{_UNSPACED}]+")
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]{2,}")


def words_of(text: str) -> list[str]:
    """Scripts that are written without spaces give their characters, singly and in pairs."""
    text, words = unicodedata.normalize("NFKC", text).casefold(), []
    if not text.isascii():
        for run in _UNSPACED_RUN.findall(text):
            words += [*run, *(run[at : at + 2] for at in range(len(run) - 1))]
        text = _UNSPACED_RUN.sub(" ", text)
    return words + [word for word in _WORD.findall(text) if word not in ENGLISH_STOP_WORDS]


def learn_vocabulary(texts: Sequence[str], size: int) -> tuple[pa.Table, Rows] | None:
    """The `size` words with the most tf-idf weight, and each text's counts of them.

    None if the texts have no words.
    """
    if not any(map(words_of, texts)):
        return None
    counter = CountVectorizer(analyzer=words_of, dtype=np.float32)
    counts = counter.fit_transform(texts)
    idf = np.log((1 + len(texts)) / (1 + counts.getnnz(axis=0))) + 1
    weight = idf * np.asarray(counts.sum(axis=0)).ravel()
    kept = np.sort(np.argsort(-weight, kind="stable")[:size])
    words = counter.get_feature_names_out()[kept].tolist()
    return pa.table({"word": words, "idf": idf[kept].astype(np.float32)}), _rows(counts[:, kept])


def count_words(texts: Sequence[str], vocabulary: pa.Table) -> Rows:
    words = vocabulary["word"].to_pylist()
    counter = CountVectorizer(analyzer=words_of, vocabulary=words, dtype=np.float32)
    return _rows(counter.transform(texts))


def _rows(counts: csr_matrix) -> Rows:
    counts.sort_indices()
    columns = {
        "cols": counts.indices.astype(np.int32),
        "vals": counts.data,
        "splits": np.zeros(counts.nnz, np.int8),
    }
    return Rows(np.arange(counts.shape[0], dtype=np.int32), counts.indptr.astype(np.int64), columns)
