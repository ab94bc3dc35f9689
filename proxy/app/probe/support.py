"""Finding out what a server supports."""

import json
from collections.abc import Callable
from functools import reduce
from urllib.parse import urlencode

from proxy.app.probe.model_server import Answer, ModelServer, as_objects
from proxy.app.probe.tasks import declared
from proxy.dialects.base import Json, object_of
from proxy.dialects.quirks import PROPERTIES_PATH, drops_past_calls
from proxy.dialects.rewrites.blame import blame_in

_GREETING = {"messages": [{"role": "user", "content": "Say hello, in one word."}]}
_REFUSALS = (400, 404, 422, 500, 501)
_FORMAT = {
    "type": "object",
    "properties": {"zq": {"type": "string", "enum": ["k7"]}},
    "required": ["zq"],
    "additionalProperties": False,
}
# Where servers state their window: the path, the list of models in its answer if it has one, and the keys.
_WINDOWS = (
    ("vLLM, SGLang", "/v1/models", "data", ("max_model_len",)),
    ("llama.cpp", "/v1/models", "data", ("meta", "n_ctx")),
    ("OpenRouter", "/v1/models", "data", ("context_length",)),
    ("Ollama", "/api/ps", "models", ("context_length",)),
    ("llama.cpp", "/props", "", ("default_generation_settings", "n_ctx")),
)
_SMALLEST_WINDOW = 512


def _has_format(answer: Answer) -> bool:
    try:
        return bool(json.loads(answer.text) == {"zq": "k7"})
    except ValueError:
        return False


# The greeting asks for neither a call nor this JSON, so a reply that has one was held to it.
_CONSTRAINTS: dict[str, tuple[Json, Callable[[Answer], bool]]] = {
    "tool_choice": (
        {"tools": declared("get_tide"), "tool_choice": {"type": "function", "function": {"name": "get_tide"}}},
        lambda answer: bool(answer.calls),
    ),
    "json_schema": (
        {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": _FORMAT}}},
        _has_format,
    ),
}


async def greet(server: ModelServer, model: str, max_tokens: int) -> tuple[Json, Answer]:
    """The fields for every request, and the reply to a plain one. Some servers refuse a seed or a limit's old name."""
    limit = {"max_tokens": max_tokens}
    choices: tuple[Json, ...] = (limit | {"seed": 1}, limit, {"max_completion_tokens": max_tokens})
    for fields in choices:
        answer = await server.chat({"model": model} | fields | _GREETING)
        if answer.choice:
            return {"model": model} | fields, answer
        if answer.status not in (400, 422):
            break
    raise await server.explain(answer, model)


async def tool_support(server: ModelServer, common: Json, greeting: Answer) -> str:
    """A server that drops the tools in silence counts as many tokens with them as without."""
    answer = await server.chat(common | _GREETING | {"tools": declared("get_tide")})
    if not answer.choice:
        return "refused" if "tools" in blame_in({"message": answer.error}, answer.status).causes else "unknown"
    unseen = not answer.calls and answer.prompt_tokens and answer.prompt_tokens == greeting.prompt_tokens
    return "ignored" if unseen else "accepted"


async def template_drops_calls(server: ModelServer, model: str) -> bool:
    return drops_past_calls(await server.get(f"{PROPERTIES_PATH}?{urlencode({'model': model})}"))


async def constraint_support(server: ModelServer, common: Json) -> dict[str, str]:
    found = {}
    for name, (fields, is_obeyed) in _CONSTRAINTS.items():
        answer = await server.chat(common | _GREETING | fields)
        if answer.choice:
            found[name] = "obeyed" if is_obeyed(answer) else "ignored"
        else:
            found[name] = "refused" if answer.status in _REFUSALS else "unknown"
    return found


async def context_window(server: ModelServer, model: str) -> int | None:
    answers: dict[str, Json] = {}
    for _, path, listed, keys in _WINDOWS:
        if path not in answers:
            answers[path] = await server.get(path)
        named = [
            one for one in as_objects(answers[path].get(listed)) if is_model(one.get("id") or one.get("name"), model)
        ]
        for entry in named if listed else [answers[path]]:
            start: object = entry
            tokens = reduce(lambda holder, key: object_of(holder).get(key), keys, start)
            if isinstance(tokens, int) and tokens >= _SMALLEST_WINDOW:
                return tokens
    return None


def is_model(listed: object, model: str) -> bool:
    return listed in (model, f"{model}:latest")
