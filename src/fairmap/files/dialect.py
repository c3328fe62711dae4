"""The formatting conventions of a delimited text file."""

from dataclasses import dataclass

#: The separators that are detected automatically, with their names for messages.
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


@dataclass(frozen=True)
class Dialect:
    """The separator, quote character, line ending and encoding of a delimited text file."""

    separator: str = ","
    quote: str = '"'
    padded: bool = False  # Whether a space follows each separator, as in "a, b, c".
    line_end: str = "\n"
    encoding: str = "utf-8"

    def describe(self) -> str:
        return (
            f"text in {self.encoding}, with {SEPARATORS.get(self.separator, self.separator)} between values"
        )
