"""The tool that a name means when the model has left out its MCP server's prefix.

Clients join a server's name to a tool's in many ways, and `-` and `_` also join ordinary words. So those two count
only where the declared names show a server there: `user` must never become `delete-user`.
"""

import re
from collections.abc import Collection

_CLEAR_JOINT = re.compile(r"__|[./:]")
_JOINT = re.compile(r"[-_./:]+")
_SERVER_THEN_OTHER_STYLE = re.compile(r"-[^-]*(?:_|[a-z][A-Z])")
# Words that say what a tool does, or how, and so are no server's name.
_ACTION = re.compile(
    r"(?:get|set|list|read|write|create|add|new|update|edit|delete|remove|drop|clear|reset|cancel|undo|revert|stop"
    r"|start|run|send|find|search|check|open|close|enable|disable|approve|reject|schedule|confirm|preview|validate"
    r"|force|bulk|batch|hard|soft|dry|auto|un|re|de|no|not|non)",
    re.IGNORECASE,
)


def prefixed(name: str, declared: Collection[str]) -> str | None:
    """The one declared tool whose name is a server's prefix and then `name`."""
    own = _spelling(name)
    endings = [
        (tool, joint) for tool in declared for joint in _JOINT.finditer(tool) if _spelling(tool[joint.end() :]) == own
    ]
    if len(endings) != 1 or not own:
        return None
    tool, joint = endings[0]
    return tool if _follows_a_server(tool, joint, declared) else None


def _spelling(name: str) -> str:
    return _JOINT.sub("", name).lower()


def _follows_a_server(tool: str, joint: re.Match[str], declared: Collection[str]) -> bool:
    words, own = _JOINT.split(tool[: joint.start()]), tool[joint.end() :]
    if _CLEAR_JOINT.search(joint[0]):
        return "__" in joint[0] or not _ACTION.fullmatch(words[-1])
    if _CLEAR_JOINT.search(tool) or any(map(_ACTION.fullmatch, words)):
        return False
    if joint[0] == "-" and "_" not in tool[: joint.start()] and _SERVER_THEN_OTHER_STYLE.match(tool, joint.start()):
        return True
    if len(words) != 1 + (words[0] == "mcp"):
        return False
    shared = sum(other.startswith(tool[: joint.end()]) for other in declared) > 1
    if joint[0] == "-":
        return shared or any(map(_SERVER_THEN_OTHER_STYLE.search, declared))
    return words[0] == "mcp" or (shared and bool(_JOINT.search(own)))
