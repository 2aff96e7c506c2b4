"""Argument errors as one line, with the nearest option to a misspelt one."""

import argparse
import re
from difflib import get_close_matches
from typing import Any, NoReturn

from cpc.data.loading.streaming.urls import without_secrets
from cpc.errors import InputError


class Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        refuse(self, message)


def refuse(parser: argparse.ArgumentParser, message: str) -> NoReturn:
    hint = f"see `{parser.prog} --help`."
    if unknown := re.match(r"unrecognized arguments: (-[^ =]+)", message, re.IGNORECASE):
        options = [option for action in parser._actions for option in action.option_strings]
        for nearest in get_close_matches(unknown[1], options, n=1):
            hint = f"did you mean {nearest}?"
    elif re.match(r"unrecognized arguments: \S+\.(tar|tgz)", message, re.IGNORECASE):
        hint = "put the pattern of shards in quotes."
    raise InputError(f"{without_secrets(message).rstrip('. ')}; {hint}")
