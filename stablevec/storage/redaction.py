"""Finding forgotten ids and page names in users' own text, and taking them out.

That text is a run's SQL, the paths of its input, and page names. A distinctive id, such as `c00007`
or an email address, counts wherever it stands as a word. One such as `7` or `admin` could be a day
or a role, and erasing that from a condition would change results. So in SQL it counts only where it
is compared with the client. A path decides nothing, so there only a short number needs such a clue.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from stablevec.options import Reading
from stablevec.storage import forgotten
from stablevec.storage.forgotten import Forgotten
from stablevec.storage.history import History

GAP = "[forgotten]"  # what is left of a name in a path
LONGEST_ID = 128  # that is looked for inside a longer word
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
SQL_TOKEN = re.compile(r"""'(?:[^']|'')*'|"[^"]*"|--.*|/\*(?s:.*?)\*/|<>|::|-?[\w.]+|\s+|.""")
SQL_LITERAL = re.compile(r"'.*'|-?\d+", re.DOTALL)
CLAUSE_WORDS = {"and", "or", "case", "when", "then", "else", "end"}
# All that may stand beside a column and values, in a clause that only tests whether they are equal.
TEST_WORDS = {"<>", "not", "in", "is", "distinct", "from", "like", "any", "list_contains"}
TEST_WORDS |= {"cast", "try_cast", "coalesce", "lower", "trim"}
# What the client's column may be called in a space of words, whose options do not name it.
DOCUMENT_IDS = "client_id document_id doc_id id complaint_id"


def is_distinctive(name: str) -> bool:
    """Whether `name` is unlikely to mean anything else: no plain word, and no number below 1e8."""
    return len(name) >= (9 if name.isdigit() else 5) and bool(re.search(r"[\d@./]", name))


def sql_options(reading: Reading) -> dict[str, str]:
    """The reading options that may hold SQL."""
    return {name: sql for name, sql in reading if sql and re.fullmatch(r"where|.*_column", name)}


@dataclass(frozen=True)
class Redactor:
    clients: Forgotten
    pages: Forgotten
    _found: dict[str, list[str]] = field(default_factory=dict)  # the ids in each word seen so far

    @classmethod
    def of(cls, store: History) -> Self:
        return cls(forgotten.read(store), forgotten.read(store, forgotten.PAGES))

    def __bool__(self) -> bool:
        return bool(self.clients or self.pages)

    def hides(self, pages: pa.StringArray | pa.ChunkedArray) -> np.ndarray:
        """Whether each page is forgotten, or is named after a forgotten client.

        A number does not count here: it may as well be a product's.
        """
        hidden = self.pages.holds(pages)
        for row, page in enumerate(pages.to_pylist() if self.clients else ()):
            if ids := self._ids_in(page):
                hidden[row] |= any(is_distinctive(name) and not name.isdigit() for name in ids)
        return hidden

    def reading(self, reading: Reading) -> Reading:
        """`reading` without the forgotten names. Its SQL keeps the same rows of all others."""
        options = sql_options(reading) if self else {}
        return reading.model_copy(
            update={name: self._sql(sql, reading) for name, sql in options.items()}
        )

    def path(self, path: str, reading: Reading) -> str:
        """`path` with a GAP for each forgotten name."""
        owners = "|".join(["client", "user", "customer", "visitor", *_names(reading.client_column)])
        patterns = [
            (rf"(?i)((?:{owners})s?[ _-]?(?:id)?[=/_-])([^/]+?)(?=[/.]|$)", self.clients),
            (r"(^|/)([^/]+?)(?=(\.[a-z]\w*)*$)", self.clients),  # the file's own name
            (rf"(?i)({re.escape(reading.page_column)}=)([^/]+)", self.pages),
        ]
        for name in self._ids_in(path.replace(GAP, "/")):
            path = path if re.fullmatch(r".|\d{,4}", name) else _replace_word(path, name, GAP)
        for pattern, listed in patterns:
            for found in reversed([*re.finditer(pattern, path)]):
                if unquote(found[2]) in listed:
                    path = path[: found.start(2)] + GAP + path[found.end(2) :]
        return path

    def _sql(self, sql: str, reading: Reading) -> str:
        clauses = groupby(SQL_TOKEN.findall(sql), lambda token: token.lower() in CLAUSE_WORDS)
        sql = "".join(token for _, clause in clauses for token in self._clause([*clause], reading))
        for name in filter(is_distinctive, self._ids_in(sql)):
            sql = _replace_word(sql, name, _stand_in(name))
        return sql

    def _clause(self, tokens: list[str], reading: Reading) -> Iterator[str]:
        column = _tested_column(tokens)
        of_client, of_page = (
            column in {_fold(name) for name in (option, *_names(option))}
            for option in (reading.client_column or DOCUMENT_IDS, reading.page_column)
        )
        for token in tokens:
            quote = "'" * token.startswith("'")
            name = token[1:-1].replace("''", "'") if quote else token
            bare = name.strip("%^$")  # without the ends of a pattern
            listed = SQL_LITERAL.fullmatch(token) and (
                ((of_client or is_distinctive(name)) and name in self.clients)
                or (of_page and name in self.pages)
                or (is_distinctive(name) and (name in self.pages or bare in self.pages))
            )
            yield quote + _stand_in(name) + quote if listed else token

    def _ids_in(self, text: str) -> list[str]:
        """The forgotten ids that stand as words in `text`, as they are written there."""
        words = re.split(r"[/?&#'\s]", text)
        for word in (word for word in words if word not in self._found):
            self._found[word] = [
                part
                for part in _parts(word)
                if part in self.clients or ("%" in part and unquote(part) in self.clients)
            ]
        return [name for word in words for name in self._found[word]]


def _parts(word: str) -> Iterator[str]:
    """Each stretch of `word` that has no letter or digit on either side, longest first."""
    marks = [-1, *(at for at, letter in enumerate(word) if not letter.isalnum()), len(word)]
    for first, start in enumerate(marks):
        for end in reversed(marks[first + 1 : first + LONGEST_ID]):
            if end - start <= LONGEST_ID:
                yield word[start + 1 : end]


def _replace_word(text: str, word: str, replacement: str) -> str:
    return re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", replacement, text)


def _stand_in(name: str) -> str:
    """A value that no one has, and that a column which holds `name` can be compared with."""
    if re.fullmatch(r"-?\d+", name):
        return "-2147483647"
    return "00000000-0000-0000-0000-000000000000" if UUID.fullmatch(name) else "forgotten"


def _tested_column(tokens: list[str]) -> str | None:
    """The column that a clause tests for equality with values, if that is all it does."""
    rest = " ".join(
        token for token in tokens if not re.match(rf"({SQL_LITERAL.pattern})$|--|/\*", token, re.S)
    )
    words = SQL_TOKEN.findall(re.sub(r"(?i)(::|\bas\b)\s*\w+|[=!(),\[\]]", " ", rest))
    others = [word for word in words if word.strip() and word.lower() not in TEST_WORDS]
    return _fold(others[0]) if len(others) == 1 else None


def _names(option: str | None) -> list[str]:
    """The words of a column's name or expression."""
    return re.findall(r"[^\W\d]\w*", option or "")


def _fold(column: str) -> str:
    """Columns are found whatever their case and punctuation."""
    return re.sub(r"[\W_]", "", column).lower()
