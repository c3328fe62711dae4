"""One result, as terminal text, JSON or a page."""
