"""The public calls, which join files, maps, audits and reports."""
