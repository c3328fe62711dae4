"""Export a map that corrects or repairs a score as a SQL query. sqlglot supplies the dialects and the quoting."""
