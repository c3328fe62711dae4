"""What differs between databases, beyond the quoting and the arithmetic that sqlglot writes.

sqlglot translates syntax, but not meaning: its cast to text keeps the column's collation, and gives a type that Oracle
cannot compare. Each `Database` therefore has its own templates, in which {0} stands for the operand.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import groupby

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError

from fairmap.messages import FairmapError, listed
from fairmap.storage.sql.expressions import Sql, raw

_OTHER_NAMES = {"postgresql": "postgres", "mariadb": "mysql"}
_NUMBER_PATTERN = "'^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$'"
# The most characters in one call of TRANSLATE. Oracle limits a literal to 4,000 bytes.
_MOST_TRANSLATED = 500


@dataclass(frozen=True)
class NumberTemplates:
    """The templates for reading a column that may hold either numbers or text. {1} is the column cast to text."""

    is_numeric: str  # Whether the column's value has a numeric type.
    # That value as a double. Going through text reads a single-precision 0.7 as 0.7, as `transform` does.
    value: str
    is_plain: str  # Whether a text is a number that CAST can read.


@dataclass(frozen=True)
class Database:
    """A database's way of writing names, texts and casts. The defaults are standard SQL."""

    dialect: str  # The name in sqlglot.
    is_tested: bool = False
    text_cast: str = ""  # A cast to text that is compared exactly, whatever the column's collation.
    double_cast: str = ""
    character: str = "CHR({0})"  # The character with a code point.
    text_prefix: str = ""  # What marks a literal as Unicode.
    highest_character: int = sys.maxunicode  # The highest code point that TRANSLATE counts as one character.
    has_booleans: bool = True  # If False, the database stores true and false as 1 and 0.
    # Whether a name that was created without quotes is stored in capitals.
    has_upper_case_names: bool = False
    # A clause that stops the planner from copying a SELECT's expressions to every place that reads them.
    fence: str = ""
    numbers: NumberTemplates | None = None

    def sql(self, node: Sql, *, pretty: bool = False) -> str:
        return node.sql(self.dialect, pretty=pretty, max_text_width=120, copy=False)

    def name(self, name: str) -> str:
        """Quote a column's name. It is always quoted, since it may be a reserved word."""
        if self.has_upper_case_names and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
            name = name.upper()
        return self.sql(exp.Identifier(this=name, quoted=True))

    def table(self, name: str) -> str:
        """Read a table's name as SQL, such as sales.loans or "Loans 2026". Any other text is quoted as one name."""
        try:
            table = exp.to_table(name, dialect=self.dialect)
            is_name = all(isinstance(part, exp.Identifier) for part in table.parts) and not table.alias
            if is_name and not any(node.comments for node in table.walk()) and self.sql(table) == name:
                return name
        except (SqlglotError, ValueError):
            pass
        return self.sql(exp.Identifier(this=name, quoted=True))

    def as_text(self, value: str) -> str:
        return self.text_cast.format(value) or self.sql(exp.cast(raw(value), "varchar"))

    def as_double(self, value: str) -> str:
        return self.double_cast.format(value) or self.sql(exp.cast(raw(value), "double"))

    def literal(self, text: str) -> str:
        """Write a text as a literal, with code points for the characters that are unsafe between quotes.

        An editor may change a line break or an odd space, and a server's settings decide what a backslash means.
        """
        parts = []
        for is_safe, run in groupby(text, _is_safe):
            if is_safe:
                parts.append(self.text_prefix + self.sql(exp.Literal.string("".join(run))))
            else:
                parts += [self.character.format(ord(character)) for character in run]
        if not parts:
            return self.text_prefix + "''"
        return self.sql(reduce(lambda left, right: exp.DPipe(this=left, expression=right), map(raw, parts)))

    def replaced(self, text: str, old: str, new: str) -> str:
        return f"REPLACE({text}, {self.literal(old)}, {self.literal(new)})"

    def translated(self, text: str, replacements: Mapping[str, str]) -> str:
        """Replace single characters in the expression `text`. No replacement may hold a character that is replaced."""
        singles = {}
        for old, new in replacements.items():
            if len(new) != 1 or ord(new) > self.highest_character:
                text = self.replaced(text, old, new)
            elif ord(old) <= self.highest_character:
                singles[old] = new
        olds, news = "".join(singles), "".join(singles.values())
        for start in range(0, len(olds), _MOST_TRANSLATED):
            batch = slice(start, start + _MOST_TRANSLATED)
            text = f"TRANSLATE({text}, {self.literal(olds[batch])}, {self.literal(news[batch])})"
        return text


class _MySql(Database):
    def literal(self, text: str) -> str:
        """Write a literal that depends neither on the connection's character set nor on NO_BACKSLASH_ESCAPES."""
        if not all(map(_is_safe, text)):
            return f"_utf8mb4 X'{text.encode().hex()}'"
        return ("" if text.isascii() else "_utf8mb4") + super().literal(text)

    def translated(self, text: str, replacements: Mapping[str, str]) -> str:
        """MySQL has no TRANSLATE, so one regular expression finds all the characters that share a replacement."""
        for new, olds in _by_replacement(replacements).items():
            pattern, replacement = self.literal(f"[{olds}]"), self.literal(new.replace("\\", "\\\\"))
            if len(olds) == 1:
                text = self.replaced(text, olds, new)
            elif "$" in new:
                # MySQL reads a dollar sign in the replacement as a reference to a group, and MariaDB does not.
                text = reduce(lambda inner, old: self.replaced(inner, old, replacements[old]), olds, text)
            else:
                text = f"REGEXP_REPLACE({text}, {pattern}, {replacement})"
        return text


class _Sqlite(Database):
    def translated(self, text: str, replacements: Mapping[str, str]) -> str:
        """SQLite has no TRANSLATE, and its parser allows few nested calls, so a recursion visits each character."""
        first = "SUBSTR(rest, 1, 1)"
        branches = " ".join(
            f"WHEN INSTR({self.literal(olds)}, {first}) THEN {self.literal(new)}"
            for new, olds in _by_replacement(replacements).items()
        )
        return (
            f"(WITH RECURSIVE walk(rest, done) AS (SELECT {text}, '' UNION ALL "
            f"SELECT SUBSTR(rest, 2), done || CASE {branches} ELSE {first} END FROM walk WHERE rest <> '') "
            "SELECT done FROM walk WHERE rest = '')"
        )


def _is_safe(character: str) -> bool:
    return character.isprintable() and character != "\\"


def _by_replacement(replacements: Mapping[str, str]) -> dict[str, str]:
    """Return, for each replacement, the characters that it replaces."""
    olds: dict[str, str] = defaultdict(str)
    for old, new in replacements.items():
        olds[new] += old
    return olds


_DATABASES = [
    Database(
        "duckdb",
        is_tested=True,
        text_cast='CAST({0} AS TEXT) COLLATE "C"',
        numbers=NumberTemplates(
            is_numeric="TYPEOF({0}) NOT SIMILAR TO '(VARCHAR|ENUM).*'",
            value="CASE WHEN ISFINITE(CAST({1} AS DOUBLE)) THEN CAST({1} AS DOUBLE) END",
            is_plain=f"REGEXP_MATCHES({{0}}, {_NUMBER_PATTERN})",
        ),
    ),
    _MySql(
        "mysql",
        is_tested=True,
        text_cast="CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin",
        has_booleans=False,
        fence=f"LIMIT {2**64 - 1}",
        numbers=NumberTemplates(
            is_numeric="CHARSET({0}) = 'binary'",
            value="CAST({1} AS DOUBLE)",
            is_plain=f"{{0}} REGEXP {_NUMBER_PATTERN}",
        ),
    ),
    Database(
        "postgres",
        is_tested=True,
        text_cast='CAST({0} AS TEXT) COLLATE "C"',
        fence="OFFSET 0",
        numbers=NumberTemplates(
            is_numeric="PG_TYPEOF({0}) = ANY(CAST('{{int2,int4,int8,float4,float8,numeric}}' AS REGTYPE[]))",
            value="CASE WHEN {1} NOT IN ('NaN', 'Infinity', '-Infinity') THEN CAST({1} AS DOUBLE PRECISION) END",
            is_plain=f"{{0}} ~ {_NUMBER_PATTERN}",
        ),
    ),
    _Sqlite(
        "sqlite",
        is_tested=True,
        text_cast="CAST({0} AS TEXT) COLLATE BINARY",
        character="CHAR({0})",
        has_booleans=False,
        fence="LIMIT -1 OFFSET 0",
        numbers=NumberTemplates(
            is_numeric="TYPEOF({0}) IN ('integer', 'real')",
            # SQLite has no single precision, and its text has only 15 digits. It reads 9e999 as infinity.
            value="CASE WHEN ABS(CAST({0} AS REAL)) < 9e999 THEN CAST({0} AS REAL) END",
            # The comparison converts the text to a number only if all of it is one.
            is_plain="CAST({0} AS REAL) = {0}",
        ),
    ),
    Database("bigquery", text_cast="CAST({0} AS STRING)"),
    Database(
        "oracle",
        text_cast="CAST({0} AS VARCHAR2(4000))",
        # Oracle's DOUBLE PRECISION is a decimal type, which would round differently.
        double_cast="CAST({0} AS BINARY_DOUBLE)",
        character="TO_CHAR(NCHR({0}))",
        has_booleans=False,
        has_upper_case_names=True,
    ),
    Database("snowflake", text_cast="COLLATE(CAST({0} AS VARCHAR), '')", has_upper_case_names=True),
    Database(
        "tsql",
        text_cast="CAST({0} AS NVARCHAR(4000)) COLLATE Latin1_General_100_BIN2",
        character="NCHAR({0})",
        text_prefix="N",
        highest_character=0xFFFF,
        has_booleans=False,
    ),
]
#: The dialects whose queries the tests run on a real database.
TESTED = [database.dialect for database in _DATABASES if database.is_tested]


def database_for(name: str) -> Database:
    """Return the database with this name, which may be any dialect of sqlglot, or raise FairmapError."""
    dialect = _OTHER_NAMES.get(name.lower(), name.lower())
    try:
        Dialect.get_or_raise(dialect)
    except ValueError as error:
        raise FairmapError(f"{error} Name the database. The tested ones are {listed(TESTED)}.") from None
    return next((database for database in _DATABASES if database.dialect == dialect), Database(dialect))
