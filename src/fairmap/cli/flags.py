"""Translate the Python keywords that a message names in backticks into command-line flags."""

import re
import shlex
from functools import cache

import typer

# Matches `name` or `name=value`. It also matches quoted text, which is a user's column name or value, so that any
# backticks inside the quotes are left alone.
_KEYWORD = re.compile(
    r"""`(?P<name>\w+)(?:=(?P<value>[^`]+))?`|(?<!\w)(?P<quote>['"])(?:\\.|[^\\])*?(?P=quote)"""
)

_RENAMED = {"random_state": "--seed", "group_probabilities": "--group-probability"}


def with_flags(message: str) -> str:
    """Return the message with each keyword in backticks replaced by its flag.

    `keep_order=True` becomes --keep-order. A method's setting, such as `steps=9`, has no flag and becomes --set
    steps=9. Any other name in backticks is left as it is.
    """

    def flag_for(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if not name:
            return match[0]
        flag = _RENAMED.get(name, "--" + name.replace("_", "-"))
        if flag not in _flags():
            return f"--set {name}={value}" if value else match[0]
        return flag if value in (None, "True") else flag + " " + shlex.quote(value.strip("'"))

    return _KEYWORD.sub(flag_for, message)


@cache
def _flags() -> set[str]:
    """Return the flags of all the commands."""
    from fairmap.cli import app  # imported late, because `fairmap.cli` imports this module

    commands = getattr(typer.main.get_command(app), "commands", {}).values()
    return {flag for command in commands for option in command.params for flag in option.opts}
