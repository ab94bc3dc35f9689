"""Workspace tools, which run, read, search or edit the user's own code and files. Errors are their product.

A guess needs a name that leaves no doubt, or a likely name with an argument to match. A name or an argument that
points at some service's records rules it out. Only a failed or a long result ever calls for the guess.
"""

import re
from functools import lru_cache

from proxy.core.policy.settings import MAX_NAME, ToolRules
from proxy.core.values import ToolSet

_MAX_KEYS_TEXT = 2000
_BREAKER_THRESHOLDS = ("breaker.window", "breaker.min_calls", "breaker.failure_rate", "breaker.failures_per_sample")


def _words(*patterns: str) -> re.Pattern[str]:
    """Whole words of a snake_case name, so that a prefix such as an MCP server's makes no difference."""
    return re.compile(f"(?:^|_)(?:{'|'.join(patterns)})(?:_|$)")


def _keys(*patterns: str) -> re.Pattern[str]:
    """Any one of the arguments, which are in snake_case with spaces between."""
    return re.compile(rf"\b(?:{'|'.join(patterns)})\b")


_RUN = "run|exec|execute|eval|evaluate"
_PLAIN_NAME = _words(
    r"bash|zsh|power_?shell|pwsh|repl|ipython|jupyter|pytest|grep|ripgrep|rg|glob|git|lsp|lint|linter|typecheck",
    r"codebase|stdin|npm|maven|gradle|cargo_(?:test|build|check|run|clippy)|multi_?edit|str_replace",
    r"(?:shell|python|code_(?:interpreter|execution|executor|runner|search))$|^(?:sh|ls|cat|exec|terminal|make)$",
    rf"(?:{_RUN})_(?:in_)?(?:shell|terminal|commands?|cmd|code|script|cell|tests?$|build|python|ruby|javascript|js)",
    r"shell_(?:command|exec|output)|apply_(?:patch|diff)|search_code$|notebook_(?:edit|read)|replace_lines",
    r"(?:read|view|cat|edit|write|patch)_(?:(?:text|media|many|multiple|source|local|to)_)?files?",
    r"file_(?:read|view|write|edit|editor)|list_allowed_directories|directory_tree",
)
_PATH = r"(?:\w+_)?(?:paths?|filepaths?|dir|directory|cwd|workdir)|file_?names?|(?:target_)?files?"
_COMMAND = r"commands?|cmd|command_line|script|argv"
# A likely name, and the arguments of which it needs one.
_LIKELY = (
    (_words(_RUN, "shell|terminal|sh|cmd|command|process|monitor|sandbox"), _keys(_COMMAND)),
    (
        _words(f"(?:{_RUN})$", "python|javascript|js|node|interpreter|sandbox|notebook|cell|script|compile"),
        _keys("code"),
    ),
    (
        _words(
            _RUN,
            "read|view|open|show|cat|head|tail|write|edit|editor|replace|insert|patch|diff|list|ls|tree|search|find",
            "files?|dir|directory|code|symbols?|notebook|tests?|build|compile|format|diagnostics|logs?",
        ),
        _keys(_PATH),
    ),
    (_words("edit|editor|replace|patch"), _keys(r"old_(?:str|string|text)|edits|diff|patch_text")),
    (_words("^patch$"), _keys("patch|input")),
    (_words("files?|code"), _keys("pattern|regex|glob")),
    (_words("(?:move|copy|rename)_(?:file|directory)"), _keys("source|src")),
    (_words("(?:task|process|command)_output"), _keys("task_id|pid|process_id|command_id")),
)
_SERVICE_NAME = _words(r"g?drive|onedrive|dropbox|sharepoint|slack|notion|s3|gcs|bucket|blob|sql|http|api|url")
_SERVICE_KEY = _keys(
    r"url|endpoint|bucket|channel",
    r"(?!(?:session|shell|bash|cell|task|process|command|terminal|sandbox|container|kernel|workspace|project|test)_)"
    r"\w+_ids?",
)
_LOCAL_KEY = _keys(_PATH, _COMMAND, "code")
_LOG_READER = _words(r"logs$|(?:read|get|tail|view|show|fetch|search|query)_(?:\w+_)?logs?")
_FILE_READER = re.compile(r"(?:^|_)(?:read|view|open|cat|show)(?:_\w*file\w*)?$|file_(?:read|view|content)")


def is_workspace(tool: str, rules: ToolRules, toolset: ToolSet) -> bool:
    if rules.workspace is not None:
        return rules.workspace
    schema = toolset.tools.get(tool)
    keys = " ".join(sorted(schema.shape.declared)) if schema else ""
    return _guess(tool[:MAX_NAME], keys[:_MAX_KEYS_TEXT])


def shows_errors(tool: str, rules: ToolRules, toolset: ToolSet) -> bool:
    """Whether an error's text may be just what the tool was asked for. That holds for a log service too."""
    return is_workspace(tool, rules, toolset) or (
        rules.workspace is None and bool(_LOG_READER.search(snake_case(tool[:MAX_NAME])))
    )


def reads_files(tool: str) -> bool:
    return bool(_FILE_READER.search(snake_case(tool[:MAX_NAME])))


def breaker_applies(tool: str, rules: ToolRules, toolset: ToolSet) -> bool:
    """To a workspace tool, only if its own entry says when it opens, or if the gateway refuses its calls anyway."""
    stated = rules.url or rules.states(*_BREAKER_THRESHOLDS)
    return bool(stated) or not is_workspace(tool, rules, toolset)


def budget_applies(tool: str, rules: ToolRules, toolset: ToolSet) -> bool:
    return rules.states("max_failures") or not is_workspace(tool, rules, toolset)


@lru_cache(maxsize=1024)
def _guess(tool: str, arguments: str) -> bool:
    name, keys = snake_case(tool), " ".join(map(snake_case, arguments.split()))
    if _SERVICE_NAME.search(name):
        return False
    if _PLAIN_NAME.search(name):
        return bool(_LOCAL_KEY.search(keys) or not _SERVICE_KEY.search(keys))
    return not _SERVICE_KEY.search(keys) and any(named.search(name) and has.search(keys) for named, has in _LIKELY)


@lru_cache(maxsize=1024)
def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
