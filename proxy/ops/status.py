"""What `/status` and `/events` say. docs/monitoring.md describes them."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from msgspec.structs import asdict
from yarl import URL

from proxy.core.loop.fates import FATES, GIVEN_UP
from proxy.core.policy.settings import Policy
from proxy.core.resilience import breaker
from proxy.core.resilience.breaker import tool_of
from proxy.core.resilience.health import IN_A_ROW, STALE_AFTER, Health, Outcomes, with_open_breaker
from proxy.core.values import Action, Outcome
from proxy.core.writes.ledger import LedgerEntry, WriteOutcome
from proxy.dialects.base import Json
from proxy.ops.events import FoldedEvent
from proxy.ops.telemetry import Counts, Telemetry
from proxy.ops.wording import advice_for, in_words

MAX_LISTED = 500
_WORST_STATE, _WORST_HEALTH = (breaker.State.OPEN, breaker.State.HALF_OPEN, breaker.State.CLOSED), tuple(Health)
_NO_OUTCOMES = Outcomes()
_NOTICES = {
    ("fit", "no_room"): "A prompt did not fit the window of {} even with its results cut. Offer fewer tools, shorten"
    " the prompt, or raise the window: OLLAMA_CONTEXT_LENGTH for Ollama, --ctx-size for llama.cpp,"
    " --max-model-len for vLLM.",
    (
        "shortlist",
        "left_out",
    ): "There are more tools than the model can take, so {} were left out of a prompt. The model"
    " can search for them, but a small one seldom does. Switch off the tools or MCP servers that you don't need.",
    ("truncate", "loop"): "The model is going round in a loop, and has been told so. Filter the interventions by the"
    ' action "truncate:loop" to see which tool.',
    ("once", "undeclared"): "A tool's calls are withheld, because its schema lacks an argument that `once` goes by."
    ' Filter the interventions by the action "once" to see which, and correct `by` in the policy.',
    ("error", "token_required"): "A request was refused for lack of the proxy's token. The agent must send the value of"
    " TOOLMEND_TOKEN in the header x-toolmend-token.",
    (
        "error",
        "foreign_host",
    ): "A request was refused for the name in its Host header. If it is yours, give --allow-hosts.",
}
_NOT_BY_TOOL = ("error", "tokens", "upstream")


def listed_breakers(
    telemetry: Telemetry, policy: Policy, scopes: Iterable[tuple[str, Mapping[str, breaker.Breaker]]]
) -> list[Json]:
    """Worst first."""
    now = time.time()
    listed: list[Json] = []
    for scope, breakers in scopes:
        for stored, one in breakers.items():
            tool, state = tool_of(stored), breaker.State.CLOSED
            if one.opened_at is not None:
                state = breaker.state(one, policy.rules(tool).breaker, now)
            listed.append({"tool": telemetry.name(tool), "state": state, "scope": scope, "since": one.sick_since})
    return sorted(listed, key=lambda one: _WORST_STATE.index(one["state"]))


def listed_locks(telemetry: Telemetry, policy: Policy, entries: Iterable[LedgerEntry]) -> list[Json]:
    """Without their `by` values, which are content. A lock is in doubt if it needs an operator."""
    overdue, listed = time.time() - policy.limits.result_wait, []
    for entry in entries:
        fields = {name: value for name, value in asdict(entry).items() if name != "by"}
        in_doubt = entry.outcome is WriteOutcome.UNKNOWN or (
            entry.outcome is WriteOutcome.UNSEEN and entry.at < overdue
        )
        listed.append(fields | {"tool": telemetry.name(entry.tool), "in_doubt": in_doubt})
    return listed


def status(telemetry: Telemetry, policy: Policy, breakers: list[Json]) -> Json:
    now, counts = time.time(), telemetry.counts
    totals: Counter[str] = Counter()
    by_tool: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for key, count in counts.items():
        totals[key[0]] += count
        if len(key) > 1 and key[1] and key[0] not in _NOT_BY_TOOL:
            kind, of_tool = key[-1] if key[0] == "fate" or key[2:] == ("retry",) else key[0], by_tool[key[1]]
            of_tool[kind] = of_tool.get(kind, 0) + count
    worst = {one["tool"]: one for one in reversed(breakers)}
    names = sorted({*worst, *telemetry.outcomes, *by_tool})
    tools = [
        _tool(name, telemetry.outcomes.get(name, _NO_OUTCOMES), worst.get(name), by_tool[name], now) for name in names
    ]
    return {
        "mode": policy.mode,
        "now": now,
        "started": telemetry.started,
        "store": {"kind": policy.store_kind, "up": telemetry.store_up, "trouble": telemetry.store_trouble},
        "policy_valid": telemetry.policy_valid,
        "totals": totals,
        "summary": {mode: _summary(of_mode) for mode, of_mode in telemetry.by_mode.items()},
        "notices": _notices(telemetry, now),
        "upstreams": _upstreams(telemetry, policy, now),
        "breakers": breakers[:MAX_LISTED],
        "tools": sorted(tools, key=lambda one: _WORST_HEALTH.index(one["health"])),
        "calls_without_tool": {fate: counts.get(("fate", "", fate), 0) for fate in FATES},
    }


def events(telemetry: Telemetry, wanted: Mapping[str, str], limit: int | None) -> list[Json]:
    """Newest first. An empty filter lets everything through. An action may be given as `kind:rule`."""
    action, _, rule = wanted.get("action", "").partition(":")
    given = {"tool": wanted.get("tool"), "action": action, "rule": rule}
    filters = [(name, value) for name, value in given.items() if value]
    request_id = wanted.get("request_id")
    listed = map(_event, telemetry.events.of_request(request_id) if request_id else telemetry.events.newest_first())
    return list(islice((one for one in listed if all(one[name] == value for name, value in filters)), limit))


def _event(event: FoldedEvent) -> Json:
    latest = event.latest[-1]
    action, shadow = latest.action, latest.shadow
    kinds_with_locks = ("gateway",) if shadow else ("once", "gateway")  # the locks of shadow mode stop nothing
    return {
        "id": latest.number,
        "time": latest.time,
        "request_id": latest.request_id,
        "count": event.count,
        "first_time": event.first.time,
        "tool": action.tool,
        "action": action.kind,
        "rule": action.rule,
        "detail": action.detail,
        "is_lock": bool(action.detail) and action.kind in kinds_with_locks and action.rule != "undeclared",
        "text": in_words(action, shadow),
        "advice": advice_for(action),
        "shadow": shadow,
    }


def _tool(name: str, seen: Outcomes, worst: Json | None, counts: dict[str, int], now: float) -> Json:
    state, since = (worst["state"], worst["since"]) if worst else (breaker.State.CLOSED, None)
    health, why = seen.health(now, held_back=state is not breaker.State.CLOSED)
    if state is breaker.State.OPEN:
        health, why = with_open_breaker((health, why))
    return {
        "tool": name,
        "health": health,
        "why": why,
        "state": state,
        "since": seen.since or since if health is Health.FAILING else None,
        "outcomes": list(seen.latest),
        "calls": {fate: counts.pop(fate, 0) for fate in FATES},
        "counts": counts,
    }


def _upstreams(telemetry: Telemetry, policy: Policy, now: float) -> list[Json]:
    listed = []
    for name, settings in (("default", policy.upstream), *policy.upstreams.items()):
        seen = telemetry.upstreams.get(settings.base_url, _NO_OUTCOMES)
        health, why = seen.health(now)
        if health in (Health.FAILING, Health.DEGRADED):
            why += f" The latest fault: {telemetry.upstream_faults[settings.base_url]}."
        label = telemetry.upstream_name(settings.base_url)
        ok, failures = (
            sum(counts.get(("upstream", label, outcome), 0) for counts in telemetry.by_mode.values())
            for outcome in ("ok", "failure")
        )
        url = str(URL(settings.base_url).with_query(None))
        since = seen.since if health is Health.FAILING else None
        row: dict[str, Any] = {"name": name, "url": url, "health": health, "why": why, "since": since}
        windows = {model: tokens for (at, model), tokens in telemetry.windows.items() if at == settings.base_url}
        listed.append(row | {"requests": ok + failures, "failures": failures, "windows": windows})
    return listed


def _summary(counts: Counts) -> dict[str, int]:
    sums: Counter[str] = Counter()
    for key, count in counts.items():
        sums[key[-1] if key[0] in ("fate", "tokens") else key[0]] += count
    sums["fitted"] = sum(counts.get(("fit", "", rule), 0) for rule in ("rewritten", "old_results", "newest_results"))
    sums["failed_results"] = sum(n for key, n in counts.items() if key[0] == "result" and key[2] != Outcome.OK)
    sums["shortlisted"] = counts.get(("shortlist", "", "left_out"), 0)
    names = {"requests": "request", "gateway_calls": "gateway_call", "replays": "replay", "reprompts": "reprompt"}
    sums["loops"] = sum(count for key, count in counts.items() if key[::2] == ("truncate", "loop"))
    names |= {
        "loops": "loops",
        "fitted": "fitted",
        "shortlisted": "shortlisted",
        "failed_results": "failed_results",
        "adaptations": "adapt",
    }
    names |= {fate: fate for fate in FATES} | {"tokens_spent": "spent", "tokens_saved": "saved"}
    return {name: sums[kind] for name, kind in names.items()}


def _notices(telemetry: Telemetry, now: float) -> list[str]:
    counts, fates = telemetry.counts, telemetry.latest_fates
    lately = {key for key, when in telemetry.last_seen.items() if now - when < STALE_AFTER}
    notices = []
    if (lost := fates.count(GIVEN_UP)) >= IN_A_ROW and now - telemetry.last_settled < STALE_AFTER:
        advice = 'To see why, filter the interventions by the action "reprompt" or "exhausted".'
        notices.append(f"{lost} of the model's last {len(fates)} calls stayed broken. {advice}")
    if missed := sum(counts.get(key, 0) for key in lately & {("error", "not_found"), ("error", "unknown_upstream")}):
        notices.append(f"Requests that matched no route: {missed}. An OpenAI base URL must end in /v1.")
    notices += [
        notice.format(telemetry.latest_details.get(key[1]) or "the model")
        for key, notice in _NOTICES.items()
        if key in lately
    ]
    uninspected: Counter[str] = Counter()
    for key, count in counts.items():
        if key[0] == "relay" and ("relay", key[2]) in lately:
            uninspected[key[2]] += count
    for rule, count in uninspected.items():
        notices.append(f"Not fully inspected: {count} ({rule}): {in_words(Action('relay', rule))}.")
    return notices
