"""Render a result as terminal text, as JSON or as an HTML page."""
