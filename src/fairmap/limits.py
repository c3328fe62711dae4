"""Sizes past which input is refused. Each lies well above real use."""

MOST_COLUMNS = 2000
MOST_GROUPS = 100
MOST_CELL_CHARACTERS = 131_072  # the csv module's own
MOST_LINE_CHARACTERS = 4_000_000
MOST_UNPACKED_BYTES = 500_000_000  # of a workbook or a survey file, which is read whole
MOST_SHEET_CELLS = 20_000_000
MOST_PACKING = 200  # a gzipped file's unpacked size over its own
MOST_HEADER_BYTES = 50_000_000  # of a map file
MOST_GENERATED_CODES = 6000  # of all columns, for the adversarial methods
