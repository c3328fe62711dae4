"""The rules that real rows obey. A mapped row that broke one would show that it had been moved.

Most rules say that a column is a function of other columns (its sources), plus a residual. The fairness methods do not
map such a column directly. They map its sources and its residual, and the column is recomputed afterwards.

To fix an unrealistic mapped row, look for the rule that it breaks:

- `functions.py` and `calendars.py` hold the functions that a column can be computed by;
- `computed.py` holds the three kinds of residual: none, mostly zero, and small;
- the other modules hold rules that bound a column, group several, or fix how a number is written;
- `graph.py` applies all the rules in order;
- `finding/` searches a table for each kind. Applying a map never imports it.
"""
