"""The policy as typed values, with its defaults. docs/policy.md describes each key."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ModelWrapValidatorHandler, field_validator, model_validator

from proxy.core.policy import mcp_names
from proxy.core.policy.redis_url import read_redis_url
from proxy.core.policy.units import (
    Delay,
    Duration,
    HeaderName,
    HeaderValue,
    Number,
    Pattern,
    PerTime,
    RouteName,
    Size,
    Url,
    WholeNumber,
)

FINAL_NAMES = ("final_answer", "final_result")
MAX_NAME = 256
EFFECTS = ("read", "idempotent", "write")  # from the least care to the most


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Retry(Section):
    attempts: WholeNumber = Field(default=3, ge=1, le=20)
    wait: Delay = 0.5
    multiplier: Number = Field(default=2, ge=1, le=10)
    max_wait: Duration = 30


class BreakerRules(Section):
    window: WholeNumber = Field(default=10, ge=1, le=1000)
    min_calls: WholeNumber = Field(default=5, ge=1)
    failure_rate: Number = Field(default=50, gt=0, le=100)
    open_for: Duration = 10
    max_open_for: Duration = 300
    probes: WholeNumber = Field(default=3, ge=1, le=100)
    failures_per_sample: WholeNumber = Field(default=3, ge=1)

    @model_validator(mode="after")
    def _can_open(self) -> Self:
        if self.min_calls > self.window:
            raise ValueError(f"min_calls ({self.min_calls}) is above window ({self.window}), so it could never open")
        return self


class Results(Section):
    max_chars: WholeNumber = Field(default=120_000, ge=100)
    max_error_chars: WholeNumber = Field(default=500, ge=100)
    paging: bool = True


class Patterns(Section):
    ok: tuple[Pattern, ...] = ()
    bad_arguments: tuple[Pattern, ...] = ()
    tool_failure: tuple[Pattern, ...] = ()
    not_run: tuple[Pattern, ...] = ()


class Fallback(Section):
    status: WholeNumber = Field(default=200, ge=200, le=599)
    body: str = ""
    content_type: str = Field(default="application/json", pattern=r"^[ -~]+$")


class Once(Section):
    by: tuple[str, ...] = Field(default=(), min_length=1)  # none: all arguments
    within: Duration = 86_400

    @field_validator("by", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, written: Any) -> Any:
        return [name.strip() for name in written.split(",")] if isinstance(written, str) else written


class ToolRules(Section):
    effect: Literal["read", "idempotent", "write"] = "write"
    lenient: bool = False
    retry: Retry = Retry()
    breaker: BreakerRules = BreakerRules()
    results: Results = Results()
    classify: bool = True
    patterns: Patterns | None = None
    max_failures: WholeNumber = Field(default=6, ge=1)
    final: bool = False
    workspace: bool | None = None
    hint: str = Field(default="", max_length=1000)
    idempotency_arg: str | None = None
    once: Once | None = None
    url: Url | None = None
    timeout: Duration = 30
    max_concurrent: WholeNumber | None = Field(default=None, ge=1)
    max_queue: WholeNumber = Field(default=100, ge=0)
    rate: PerTime | None = None
    fallback: Fallback | None = None
    _own_keys: frozenset[str] = frozenset()

    def states(self, *keys: str) -> bool:
        """Whether the tool's own entry under `tools` sets any of these keys, such as `results.max_chars`."""
        return not self._own_keys.isdisjoint(keys)

    def no_bolder_than(self, other: "ToolRules") -> "ToolRules":
        """These rules, with the other's effect if that takes more care."""
        if EFFECTS.index(self.effect) >= EFFECTS.index(other.effect):
            return self
        rules = self.model_copy(update={"effect": other.effect, "lenient": False})
        rules._own_keys = self._own_keys - {"effect"} | other._own_keys & {"effect"}
        return rules

    @model_validator(mode="before")
    @classmethod
    def _once_spelled_out(cls, written: Any) -> Any:
        """A tool that must run once is never run again by the proxy, even if that would be harmless."""
        if not isinstance(written, dict) or "once" not in written:
            return written
        if written["once"] is None:
            raise ValueError("once is empty; write `once: true`, or `once: {by: [ARGUMENT]}`")
        once = {} if written["once"] is True else None if written["once"] is False else written["once"]
        is_repeatable = once is not None and written.get("effect") == "idempotent"
        return written | {"once": once} | ({"effect": "write"} if is_repeatable else {})

    @model_validator(mode="after")
    def _once_only_for_writes(self) -> Self:
        if self.once and self.effect == "read":
            raise ValueError("once is for a tool that writes, and this one has effect: read")
        if self.once and self.idempotency_arg:
            raise ValueError("once and idempotency_arg each give a call its key, so keep only one of them")
        return self

    @model_validator(mode="after")
    def _guesses_only_for_reads(self) -> Self:
        if self.lenient and self.effect != "read":
            raise ValueError("lenient: true guesses at arguments, so it needs effect: read")
        return self


class ModelSettings(Section):
    context_window: WholeNumber | None = Field(default=None, ge=512)  # in tokens; learnt if unset
    fit: bool = True
    tools: Literal["auto", "native", "prompt"] = "auto"
    mask: Literal["remove", "allowed_tools", "reject"] = "remove"
    constrain: Literal["auto", "tool_choice", "json_schema", "never"] = "auto"


class UpstreamSettings(ModelSettings):
    base_url: Url = "https://api.openai.com/v1"
    timeout: Duration = 600
    models: dict[str, ModelSettings] = {}

    def for_model(self, model: str) -> "UpstreamSettings":
        """With what is stated for its exact name, or else for the most specific glob that fits."""
        fitting = [glob for glob in self.models if glob == model or fnmatchcase(model, glob)]
        if not fitting:
            return self
        own = self.models[min(fitting, key=lambda glob: (glob != model, -_literals(glob), glob))]
        return self.model_copy(update=own.model_dump(exclude_unset=True))

    @property
    def stated_url(self) -> str:
        """Empty if it is the default, which a copied policy may state without meaning it."""
        return "" if self.base_url.rstrip("/") == UpstreamSettings().base_url else self.base_url


class NamedUpstream(UpstreamSettings):
    base_url: Url = Field()


class McpServer(Section):
    url: Url | None = None  # none for a stdio server, behind `toolmend mcp`
    trust_annotations: bool = False
    headers: dict[HeaderName, HeaderValue] = Field(default={}, repr=False)
    aliases: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _headers_go_to_a_url(self) -> Self:
        if self.headers and not self.url:
            raise ValueError("headers need a url")
        return self


class Repair(Section):
    reprompts: WholeNumber = Field(default=2, ge=0, le=10)
    on_exhausted: Literal["auto", "message", "error", "pass"] = "auto"
    usage: Literal["auto", "sum", "last"] = "auto"
    lift: bool = True
    heal: bool = True
    output: bool = True


class Limits(Section):
    memory: Size | None = None  # the container's limit, if unset
    max_body: Size = 64_000_000
    max_stream: Duration = 3600
    client_timeout: Duration = 60
    max_stored_response: Size = 1_000_000
    result_wait: Duration = 300
    conversation_ttl: Duration = 86_400
    drain: Delay = 35
    max_connections: WholeNumber | None = Field(default=None, ge=1)
    agent_turns: WholeNumber | None = Field(default=None, ge=1)


class LogSettings(Section):
    format: Literal["text", "json"] = "text"


class Tracing(Section):
    endpoint: Url | None = None


class _RulesByName(dict[str, ToolRules]):
    """Asked several times for each call of a history, so a known name costs one lookup."""

    def __init__(self, find: Callable[[str], ToolRules]) -> None:
        self._find = find

    def __missing__(self, name: str) -> ToolRules:
        if len(name) > MAX_NAME:
            return self[name[:MAX_NAME]]
        if len(self) >= 4096:
            self.clear()
        rules = self[name] = self._find(name)
        return rules


class Policy(Section):
    upstream: UpstreamSettings = UpstreamSettings()
    upstreams: dict[RouteName, NamedUpstream] = {}
    mcp: dict[RouteName, McpServer] = {}
    mode: Literal["enforce", "shadow"] = "enforce"
    store: str = "sqlite"  # in its default place
    scope: str = "api_key"
    repair: Repair = Repair()
    limits: Limits = Limits()
    log: LogSettings = LogSettings()
    tracing: Tracing = Tracing()
    defaults: ToolRules = ToolRules()
    tools: dict[str, ToolRules] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _tools_over_defaults(cls, written: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(written, dict) or not isinstance(written.get("tools"), dict):
            return validate(written)
        defaults, entries = written.get("defaults"), written["tools"]
        defaults = defaults if isinstance(defaults, dict) else {}
        policy = validate(written | {"tools": {name: merged(defaults, own) for name, own in entries.items()}})
        for rules, own in zip(policy.tools.values(), entries.values(), strict=True):
            rules._own_keys = frozenset(_keys_in(own))
        return policy

    @model_validator(mode="after")
    def _prompted_calls_are_lifted(self) -> Self:
        every = (one for upstream in self.upstreams_by_key.values() for one in (upstream, *upstream.models.values()))
        if not self.repair.lift and any(one.tools == "prompt" for one in every):
            raise ValueError("with tools: prompt every call is in the reply's text, so it needs repair.lift: true")
        return self

    @field_validator("store")
    @classmethod
    def _known_store(cls, store: str) -> str:
        if not re.fullmatch(r"memory|sqlite|sqlite:[^\0]+", store):
            read_redis_url(store)
        return store

    @field_validator("scope")
    @classmethod
    def _known_scope(cls, scope: str) -> str:
        if not re.fullmatch(r"api_key|global|header:[A-Za-z0-9_-]+", scope):
            raise ValueError("expected api_key, global or header:NAME")
        return scope

    @property
    def upstreams_by_key(self) -> dict[str, UpstreamSettings]:
        """Each under its place in the policy file."""
        return {"upstream": self.upstream} | {f"upstreams.{name}": one for name, one in self.upstreams.items()}

    @cached_property
    def by_upstream(self) -> dict[str, "Policy"]:
        """The policy as it holds under /to/<name>/."""
        return {name: self.model_copy(update={"upstream": named}) for name, named in self.upstreams.items()}

    def rebuilt(self, **changes: Any) -> "Policy":
        """Unlike a copy, it keeps nothing that was worked out from the old fields."""
        return Policy.model_construct(**{key: getattr(self, key) for key in Policy.model_fields} | changes)

    def for_model(self, model: str) -> "Policy":
        upstream, _ = self.upstream.for_model(model), self.rules  # a copy shares the rules only once they are made
        return self if upstream is self.upstream else self.model_copy(update={"upstream": upstream})

    @cached_property
    def has_keys(self) -> bool:
        return any(rules.idempotency_arg for rules in (self.defaults, *self.tools.values()))

    @cached_property
    def has_once(self) -> bool:
        return any(rules.once for rules in (self.defaults, *self.tools.values()))

    @property
    def store_kind(self) -> str:
        return "redis" if self.store.startswith("redis") else self.store.partition(":")[0]

    @cached_property
    def can_lock_writes(self) -> bool:
        """Behind a gateway any write may come with a key, in its caller's header."""
        every = (self.defaults, *self.tools.values())
        behind_gateway = any(rules.url and rules.effect == "write" for rules in every)
        return self.has_keys or self.has_once or behind_gateway or any(server.url for server in self.mcp.values())

    @property
    def mcp_labels(self) -> dict[str, tuple[str, ...]]:
        """What clients may call each server."""
        return {name: (name, *server.aliases) for name, server in self.mcp.items()}

    @cached_property
    def has_gateway(self) -> bool:
        return bool(self.mcp) or any(rules.url for rules in (self.defaults, *self.tools.values()))

    @cached_property
    def rules(self) -> Callable[[str], ToolRules]:
        """The rules of a tool: those of its exact name, else of the most specific glob that fits, else the defaults."""
        # The order in the file can't decide, since Helm sorts keys. Between equals, a write is the safe guess.
        ranked = sorted(
            self.tools.items(),
            key=lambda item: (
                -_literals(mcp_names.tool_part(item[0])),
                -_literals(item[0]),
                item[1].effect != "write",
                item[0],
            ),
        )

        def for_mcp_tool(name: str, tool: str) -> ToolRules:
            fitting = [key for key, _ in ranked if fnmatchcase(name if mcp_names.is_qualified(key) else tool, key)]
            keys = [key for key in (name, tool, *fitting) if key in self.tools]
            rules = self.tools[keys[0]] if keys else self.defaults
            if len(self.mcp) < 2:
                return rules
            # A bare key may have been meant for another server's tool of the same name.
            qualified = (self.tools[key] for key in keys if mcp_names.is_qualified(key))
            return rules.no_bolder_than(next(qualified, self.defaults))

        def find(name: str) -> ToolRules:
            if not name:
                return self._for_unknown_tool()
            if self.mcp and (parts := mcp_names.split(name)) and parts[0] in self.mcp:
                if not parts[1]:
                    return self._for_mcp_server()
                rules, name = for_mcp_tool(name, parts[1]), parts[1]
            else:
                globs = (rules for glob, rules in ranked if fnmatchcase(name, glob))
                rules = self.tools.get(name) or next(globs, self.defaults)
            if name in FINAL_NAMES and not rules.states("final"):
                return rules.model_copy(update={"final": True})
            return rules

        return _RulesByName(find).__getitem__

    def _for_mcp_server(self) -> ToolRules:
        """A server that can't be reached is no matter of rates, so its breaker needs few samples."""
        quick = self.defaults.breaker.model_copy(update={"window": 2, "min_calls": 2, "failure_rate": 100, "probes": 1})
        return self.defaults.model_copy(update={"breaker": quick})

    def _for_unknown_tool(self) -> ToolRules:
        """For a result whose call we can't see: cut no more than any tool's rules would."""
        every = (self.defaults, *self.tools.values())
        results = Results(
            **{key: max(getattr(one.results, key) for one in every) for key in ("max_chars", "max_error_chars")}
        )
        results = results.model_copy(update={"paging": all(one.results.paging for one in every)})
        return ToolRules(results=results, classify=all(one.classify and not one.patterns for one in every))


def _literals(glob: str) -> int:
    return len(re.sub(r"[*?]|\[.*?\]", "", glob))


def _keys_in(written: Any, prefix: str = "") -> Iterator[str]:
    for key, value in written.items() if isinstance(written, dict) else ():
        yield prefix + key
        yield from _keys_in(value, f"{prefix}{key}.")


def merged(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    return over
