"""The Prometheus metrics, read from telemetry's plain counts at each scrape. docs/monitoring.md describes them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from proxy.ops.telemetry import BUCKETS, Telemetry

_BY_RULE = ("tool", "rule")
# What telemetry counts: the metric's name, its help and its labels.
COUNTERS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "repair": ("repairs", "Local repairs", _BY_RULE),
    "lift": ("lifts", "Calls lifted out of a reply's text; the rule is the model family", _BY_RULE),
    "reprompt": ("reprompts", "Faults for which the model was asked again", _BY_RULE),
    "exhausted": ("exhausted", "Faults that remained when the re-prompts were used up", _BY_RULE),
    "give_way": ("given_way", "Faults that were left for the agent to deal with", _BY_RULE),
    "gate": ("gated", "Replies that the gate withheld", _BY_RULE),
    "page": ("pages", "What the model asked of the pager", _BY_RULE),
    "shortlist": ("shortlists", "Refusals of too many tools, and requests with tools left out", _BY_RULE),
    "search": ("tool_searches", "The model's searches for tools that were left out", _BY_RULE),
    "constrain": ("constraints", "Re-prompts that were held to a schema; the rule is the method", _BY_RULE),
    "resend": ("resends", "Requests sent to the provider again after a passing error", _BY_RULE),
    "replay": ("replays", "Failed calls issued again without the model", _BY_RULE),
    "mask": ("masks", "Times that a tool was hidden from the model", _BY_RULE),
    "truncate": ("truncations", "Fresh results that were shortened or given advice", _BY_RULE),
    "fit": ("fits", "Overflows, and histories that were fitted to the model's window", _BY_RULE),
    "adapt": ("adaptations", "Requests put in a form that the provider takes", _BY_RULE),
    "heal": ("heals", "Rules applied to histories that providers refuse", _BY_RULE),
    "once": ("once", "Writes that were withheld under `once`, or whose outcome is unknown", _BY_RULE),
    "key": ("idempotency_keys", "Idempotency arguments filled in", _BY_RULE),
    "breaker": ("breaker_transitions", "Breakers that opened or closed", _BY_RULE),
    "relay": ("uninspected", "Bodies relayed without inspection", _BY_RULE),
    "unanswered": ("calls_unanswered", "Delivered calls whose result never came back", _BY_RULE),
    "gateway": ("gateway_actions", "Retries, fallbacks, stored responses and refusals of the gateway", _BY_RULE),
    "result": ("tool_results", "Tool results, each counted once", ("tool", "outcome")),
    "call": ("calls_delivered", "Calls delivered to agents", ("tool",)),
    "gateway_call": ("gateway_calls", "Gateway calls by the class of their status", ("tool", "status")),
    "fate": ("calls", "The model's calls by what became of them", ("fate",)),
    "tokens": ("tokens", "Tokens spent on replies that were not delivered, and an estimate of those saved", ("kind",)),
    "upstream": ("upstream_requests", "Requests to each upstream", ("upstream", "outcome")),
    "error": ("errors", "The proxy's own error responses", ("code",)),
    "request": ("requests", "Requests to an inspected route", ()),
    "cut": ("characters_cut", "Characters of results kept out of prompts, in every turn", ()),
    "store_failure": ("store_failures", "Times that the store stopped answering or began to refuse", ()),
}
_WHEN_ENFORCING = ("fate", "tokens")  # what would have happened is never added to these


class Metrics(Collector):
    def __init__(
        self,
        telemetry: Telemetry,
        breakers: Callable[[], Iterable[tuple[str, str]]],
        locks: Callable[[], Mapping[str, int]],
    ) -> None:
        self._telemetry, self._breakers, self._locks = telemetry, breakers, locks
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="toolmend", registry=self.registry)

    def collect(self) -> Iterable[Metric]:
        telemetry, series = self._telemetry, self._series()
        for kind, (name, about, labels) in COUNTERS.items():
            counter = CounterMetricFamily(f"toolmend_{name}", about, labels=labels)
            for values, count in series[kind].items():
                counter.add_metric(values, count)
            yield counter
        dropped = telemetry.log.writer.dropped
        yield CounterMetricFamily("toolmend_log_lines_dropped", "Log lines that standard error did not take", dropped)
        breakers = GaugeMetricFamily("toolmend_breakers", "Breakers in each state", labels=("tool", "state"))
        for values, count in Counter((telemetry.label(tool), state) for tool, state in self._breakers()).items():
            breakers.add_metric(values, count)
        yield breakers
        locks = GaugeMetricFamily("toolmend_open_locks", "The store's open locks of writes", labels=("outcome",))
        for outcome, count in self._locks().items():
            locks.add_metric((outcome,), count)
        yield locks
        yield GaugeMetricFamily("toolmend_store_up", "1 while the store answers", telemetry.store_up)
        yield GaugeMetricFamily("toolmend_enforcing", "1 in enforce mode, 0 in shadow mode", not telemetry.shadow)
        yield GaugeMetricFamily(
            "toolmend_policy_valid", "0 while the policy file has a mistake", telemetry.policy_valid
        )
        buckets = list(zip([*map(str, BUCKETS), "+Inf"], accumulate(telemetry.added), strict=True))
        about = "Time that inspection adds to a request, without waits for the model, a backoff or the store"
        yield HistogramMetricFamily("toolmend_added_seconds", about, buckets, telemetry.added_sum)

    def _series(self) -> dict[str, Counter[tuple[str, ...]]]:
        series: dict[str, Counter[tuple[str, ...]]] = {
            kind: Counter() if labels else Counter({(): 0}) for kind, (_, _, labels) in COUNTERS.items()
        }
        series["tokens"].update({("spent",): 0, ("saved",): 0})
        for mode, counts in self._telemetry.by_mode.items():
            for (kind, *values), count in counts.items():
                if COUNTERS[kind][2][:1] == ("tool",):
                    values[0] = self._telemetry.label(values[0])
                if mode == "enforce" or kind not in _WHEN_ENFORCING:
                    series[kind][tuple(values[1:] if kind == "fate" else values)] += count
        return series
