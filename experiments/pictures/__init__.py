"""The papers' figures, drawn from our results. Each function returns a Matplotlib figure."""
