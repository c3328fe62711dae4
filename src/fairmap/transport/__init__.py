"""Apply a fitted map: its steps, and the couplings and models that they evaluate. Nothing is fitted here."""
