"""What a row in the table of families is made of.

Calls in text come as a run, with only wrappers and white space between them. Each call is a `head`, which
may name the tool, and then a body in one of a few shapes.
"""

import re
from enum import Enum

from proxy.core.frozen import Value

MAX_HEAD = 256  # no head or tag is longer, so a stream that has this much more has decided


class Body(Enum):
    CALLS = "a JSON object with a name and arguments, or a list of them"
    KEYED = "a JSON list of objects, each with a name as its one key and the arguments as its value"
    ARGUMENTS = "a JSON object of arguments"
    KEYWORDS = "(key=value)"
    PYTHON = "name(key=value), or a list of them"
    TAGS = "one tag for each argument, then a closing tag"
    ELEMENTS = "tags that are named after their keys and may nest, then a closing tag"


class Tags(Value, frozen=True):
    opener: re.Pattern[str]  # its group `key` names the argument; a group `json` or `text` says what the value is
    closer: re.Pattern[str]
    end: re.Pattern[str]  # of the call
    own_lines: bool = False  # the template puts a newline on each side of a value
    escaped_keys: bool = False  # a key has &quot; and &amp; for " and &
    cdata: bool = False  # a value may stand in a CDATA section


class Form(Value, frozen=True):
    head: re.Pattern[str]  # its group `name` is the tool, and so is a group `recipient`
    body: Body
    tags: Tags | None = None


class Family(Value, frozen=True):
    name: str
    markers: tuple[str, ...]  # the words that can start a run
    wrappers: tuple[str, ...]
    forms: tuple[Form, ...]
    weak_markers: tuple[str, ...] = ()  # also found in ordinary text, so they count only before a declared tool
    first_markers: tuple[str, ...] = ()  # weak, and count only at the start of a reply
    brackets: tuple[tuple[str, str], ...] = ()  # what opens a call, and what closes it before the next one opens
    results: tuple[str, ...] = ()  # patterns for the start of a result, which is not the model's to write
