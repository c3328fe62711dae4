"""Parse numbers, dates, times and words from text, and format new values in the style that their column uses."""
