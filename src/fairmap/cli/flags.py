"""Messages name Python's keywords, in backticks. On the command line those become flags."""

import re
import shlex
from functools import cache

import typer

# Text in quotes is the user's own, and is skipped.
_KEYWORD = re.compile(
    r"""`(?P<name>\w+)(?:=(?P<value>[^`]+))?`|(?<!\w)(?P<quote>['"])(?:\\.|[^\\])*?(?P=quote)"""
)


def with_flags(message: str) -> str:
    """`keep_order=True` becomes --keep-order, and a method's setting `steps=9` becomes --set steps=9."""

    def flag_for(found: re.Match[str]) -> str:
        if not (name := found["name"]):
            return found[0]
        flag, value = "--seed" if name == "random_state" else "--" + name.replace("_", "-"), found["value"]
        if flag not in _flags():
            return f"--set {name}={value}" if value else found[0]
        return flag if value in (None, "True") else flag + " " + shlex.quote(value.strip("'"))

    return _KEYWORD.sub(flag_for, message)


@cache
def _flags() -> set[str]:
    from fairmap.cli import app  # which imports this module

    commands = getattr(typer.main.get_command(app), "commands", {}).values()
    return {flag for command in commands for option in command.params for flag in option.opts}
