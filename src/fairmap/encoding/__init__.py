"""Turn columns into discrete codes for the models, and turn mapped codes back into realistic values."""
