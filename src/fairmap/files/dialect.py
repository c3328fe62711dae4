"""How a file of delimited text is written."""

from dataclasses import dataclass

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quote: str = '"'
    padded: bool = False  # a space follows each separator
    line_end: str = "\n"
    encoding: str = "utf-8"

    def describe(self) -> str:
        return f"text in {self.encoding}, with {SEPARATORS.get(self.separator, self.separator)} between cells"
