"""The maps. Each supplies how to fit and how to move arrays; `base` does the rest."""
