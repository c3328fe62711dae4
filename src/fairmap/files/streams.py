"""A file's bytes and lines, unpacked if need be, within stated limits."""

import codecs
import gzip
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from fairmap.limits import MOST_LINE_CHARACTERS, MOST_PACKING
from fairmap.messages import FairmapError, quoted

STANDARD_STREAM = Path("-")
_SAMPLE_BYTES = 16_000_000
# These spell other scripts in ASCII, so a cell such as BA+MBA would pass for one of them.
_ESCAPING_ENCODINGS = ("utf-7", "hz", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso2022_kr")
_FEWEST_PACKED_BYTES = 50_000  # below this, no ratio is suspect


class _Unpacked(io.RawIOBase):
    def __init__(self, packed: IO[bytes]) -> None:
        self.packed, self.file = packed, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.file.tell() > MOST_PACKING * max(self.packed.tell(), _FEWEST_PACKED_BYTES):
            raise FairmapError(
                f"The archive unpacks to over {MOST_PACKING} times its size, which is the limit. "
                "If it is a real table, unpack it first."
            )
        return self.file.readinto(memoryview(buffer)[: 1 << 20])


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    if path == STANDARD_STREAM:
        yield sys.stdin.buffer
    elif path.suffix.lower() == ".gz":
        with path.open("rb") as packed:
            yield io.BufferedReader(_Unpacked(packed))
    else:
        with path.open("rb") as plain:
            yield plain


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with path.open("wb") as file:
        if path.suffix.lower() == ".gz":
            # With no name and no time in it, the same table gives the same bytes.
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                yield packed
        else:
            yield file


def encoding_of(path: Path, given: str | None) -> str:
    if given:
        try:
            "".encode(given)
        except LookupError:
            raise FairmapError(f"`encoding` {quoted(given)} is unknown. Try utf-8 or cp1252.") from None
        return codecs.lookup(given).name
    if path == STANDARD_STREAM:
        return "utf-8-sig"
    with reading(path) as file:
        sample = file.read(_SAMPLE_BYTES) + file.readline(MOST_LINE_CHARACTERS).rstrip(b"\n")
    guess = chardet.detect(sample, max_bytes=len(sample) + 1, exclude_encodings=_ESCAPING_ENCODINGS)[
        "encoding"
    ]
    name = codecs.lookup(guess or "utf-8").name
    if name.startswith("utf") or sample.isascii():
        return name if name.startswith("utf") else "utf-8"
    # A table has too few words for any other guess to be sure, and a wrong one would garble it. So only the usual
    # encoding is taken, and not for a file that is partly UTF-8.
    if (
        sample.decode(name, "replace") != sample.decode("cp1252", "ignore")
        or not sample.decode(errors="ignore").isascii()
    ):
        raise FairmapError(
            f"{quoted(path, 200)} is not plain UTF-8. It may be {name}, but its bytes leave that open. Name its "
            "encoding with `encoding`, such as cp1252 for Western European text from Excel, or save it again as UTF-8."
        )
    return "cp1252"


def lines(path: Path, encoding: str) -> Iterator[str]:
    """Each with its own line end."""
    with reading(path) as file:
        text = io.TextIOWrapper(file, encoding, newline="")
        try:
            for number, line in enumerate(iter(lambda: text.readline(MOST_LINE_CHARACTERS), ""), 1):
                if "\0" in line:
                    raise not_text(path)
                if len(line) == MOST_LINE_CHARACTERS:
                    raise FairmapError(f"Line {number:,} is over the limit of {len(line):,} characters.")
                yield line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeError:
            raise not_text(path) from None
        finally:
            text.detach()


def not_text(path: Path) -> FairmapError:
    return FairmapError(
        f"{quoted(path, 200)} cannot be read as text. If it is text, name its encoding with `encoding`; "
        "otherwise give it its true ending, such as .parquet, .xlsx or .gz."
    )
