"""Sentences that tell the user which option to pass."""


class Advice(str):
    """A sentence for the person who ran the command. The page leaves it out, because it goes to other readers."""
