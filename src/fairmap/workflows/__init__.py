"""The public functions, such as `run` and `audit`, which connect files to the methods, the audit and the report."""
