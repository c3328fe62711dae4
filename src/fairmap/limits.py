"""Size limits above which an input is refused. Each limit is well above what real tables need."""

from fairmap.messages import FairmapError

MOST_COLUMNS = 2000
MOST_GROUPS = 100
MOST_CELL_CHARACTERS = 131_072  # the default field size limit of Python's csv module
MOST_LINE_CHARACTERS = 4_000_000
# The unpacked size of a workbook or a survey file, both of which are read into memory whole.
MOST_UNPACKED_BYTES = 500_000_000
MOST_SHEET_CELLS = 20_000_000
MOST_PACKING = 200  # the compression ratio of a gzipped file: unpacked size / packed size
MOST_HEADER_BYTES = 50_000_000  # the JSON header of a map file
MOST_GENERATED_CODES = 6000  # the codes of all columns together, in the adversarial methods


def check_column_count(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise FairmapError(
            f"The table has {columns:,} columns; the limit is {MOST_COLUMNS:,}. Remove some columns."
        )
