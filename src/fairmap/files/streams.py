"""Open files as bytes or lines of text, with gzip support, encoding detection and size limits."""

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

#: The path that stands for standard input or standard output.
STANDARD_STREAM = Path("-")
# The encoding is detected from this many bytes at the start of a file.
_SAMPLE_BYTES = 16_000_000
# These encodings write other scripts as ASCII escape sequences. They are excluded from detection, because ordinary text
# such as "BA+MBA" could be mistaken for one of them.
_ESCAPING_ENCODINGS = ("utf-7", "hz", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso2022_kr")
# The limit on the compression ratio assumes at least this many compressed bytes. A small file can be highly
# compressible and still harmless.
_FEWEST_PACKED_BYTES = 50_000


class _LimitedGzipReader(io.RawIOBase):
    """A gzip reader that stops decompression bombs, by failing once the compression ratio exceeds `MOST_PACKING`."""

    def __init__(self, packed: IO[bytes]) -> None:
        self.packed = packed
        self.file = gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.file.tell() > MOST_PACKING * max(self.packed.tell(), _FEWEST_PACKED_BYTES):
            raise FairmapError(
                f"The gzipped file expands to over {MOST_PACKING} times its compressed size, "
                "which is the limit. If it is a real table, decompress it first."
            )
        # Read at most 1 MiB at a time, so that the ratio is checked often.
        return self.file.readinto(memoryview(buffer)[: 1 << 20])


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, or standard input for "-", as a binary stream. A .gz file is decompressed as it is read."""
    if path == STANDARD_STREAM:
        yield sys.stdin.buffer
    elif path.suffix.lower() == ".gz":
        with path.open("rb") as packed:
            yield io.BufferedReader(_LimitedGzipReader(packed))
    else:
        with path.open("rb") as plain:
            yield plain


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Open a file, or standard output for "-", as a binary stream. A .gz file is compressed as it is written."""
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with path.open("wb") as file:
        if path.suffix.lower() == ".gz":
            # Leave the file name and the time out of the gzip header, so that the same table gives the same bytes.
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                yield packed
        else:
            yield file


def encoding_of(path: Path, given: str | None) -> str:
    """Return the name of the codec to read `path` with: the encoding `given` by the user, or else a detected one.

    Detection accepts only the Unicode encodings and Windows-1252. Anything else raises a FairmapError that asks the
    user for the encoding. Standard input is assumed to be UTF-8.
    """
    if given:
        try:
            "".encode(given)
        except LookupError:
            raise FairmapError(f"`encoding` {quoted(given)} is unknown. Try utf-8 or cp1252.") from None
        return codecs.lookup(given).name
    if path == STANDARD_STREAM:
        return "utf-8-sig"
    with reading(path) as file:
        # Read on to the end of the line, so that the sample does not stop in the middle of a multi-byte character.
        sample = file.read(_SAMPLE_BYTES) + file.readline(MOST_LINE_CHARACTERS).rstrip(b"\n")
    guess = chardet.detect(sample, max_bytes=len(sample) + 1, exclude_encodings=_ESCAPING_ENCODINGS)[
        "encoding"
    ]
    name = codecs.lookup(guess or "utf-8").name
    if name.startswith("utf") or sample.isascii():
        return name if name.startswith("utf") else "utf-8"
    # A table has too little prose to identify a legacy encoding reliably, and a wrong guess would garble its text.
    # The guess is therefore accepted only if it decodes the sample exactly as Windows-1252 does, and the sample holds
    # no valid multi-byte UTF-8 character, which would suggest a mixture of encodings.
    if (
        sample.decode(name, "replace") != sample.decode("cp1252", "ignore")
        or not sample.decode(errors="ignore").isascii()
    ):
        raise FairmapError(
            f"{quoted(path, 200)} is not plain UTF-8. It may be {name}, "
            "but its encoding cannot be detected reliably. Name the encoding with `encoding`, "
            "such as cp1252 for Western European text from Excel, or save the file again as UTF-8."
        )
    return "cp1252"


def lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the file's decoded lines with their original line endings, and without a leading byte order mark.

    Raises FairmapError if the file is not text in this encoding, or if a line is too long.
    """
    with reading(path) as file:
        text = io.TextIOWrapper(file, encoding, newline="")
        try:
            for number, line in enumerate(iter(lambda: text.readline(MOST_LINE_CHARACTERS), ""), 1):
                if "\0" in line:
                    raise not_text(path)
                if len(line) == MOST_LINE_CHARACTERS:
                    raise FairmapError(
                        f"Line {number:,} is over the limit of {len(line):,} characters. "
                        "Check that the file has one row on each line."
                    )
                yield line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeError:
            raise not_text(path) from None
        finally:
            # Otherwise the wrapper would close the underlying stream, which may be standard input.
            text.detach()


def not_text(path: Path) -> FairmapError:
    return FairmapError(
        f"{quoted(path, 200)} cannot be read as text. If it is a text file, name its encoding with "
        "`encoding`. Otherwise give it the extension of its real format, such as .parquet, .xlsx or .gz."
    )
