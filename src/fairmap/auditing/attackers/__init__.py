"""Attackers: models that guess each row's group, and are scored on rows that they were not trained on."""
