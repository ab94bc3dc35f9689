"""The Prometheus metrics. docs/monitoring.md describes each."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from proxy.core.model import Action

_BY_ACTION = {
    "repair": ("repairs", "Calls repaired locally"),
    "lift": ("lifts", "Calls lifted out of a reply's text; the rule is the model family"),
    "reprompt": ("reprompts", "Faults for which the model was asked again"),
    "exhausted": ("exhausted", "Faults that remained when the re-prompts were used up"),
    "replay": ("replays", "Failed calls issued again without the model"),
    "mask": ("masks", "Times that a tool was hidden from the model"),
    "truncate": ("truncations", "Fresh results that were shortened or given advice"),
    "heal": ("heals", "Rules applied to histories that providers refuse"),
    "key": ("idempotency_keys", "Idempotency arguments filled in"),
    "breaker": ("breaker_transitions", "Breakers that opened or closed"),
    "relay": ("uninspected", "Bodies relayed without inspection"),
    "unanswered": ("calls_unanswered", "Delivered calls whose result never came back"),
    "gateway": ("gateway_actions", "Retries, fallbacks, stored responses and refusals of the gateway"),
}
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(namespace="toolmend", registry=self.registry)
        self._actions = {kind: self._counter(*about, "tool", "rule") for kind, about in _BY_ACTION.items()}
        self._series: dict[tuple[object, ...], Counter] = {}
        self.requests = self._counter("requests", "Requests to an inspected route")
        self.results = self._counter("tool_results", "Tool results, each counted once", "tool", "outcome")
        self.delivered = self._counter("calls_delivered", "Calls delivered to agents", "tool")
        self.cut = self._counter("characters_cut", "Characters of results kept out of prompts, in every turn")
        self.errors = self._counter("errors", "The proxy's own error responses", "code")
        self.gateway = self._counter("gateway_calls", "Gateway calls by the class of their status", "tool", "status")
        self.store_failures = self._counter("store_failures", "Times that the store stopped answering")
        self.store_up = self._gauge("store_up", "1 while the store answers")
        self.enforcing = self._gauge("enforcing", "1 in enforce mode and 0 in shadow mode")
        self.policy_valid = self._gauge("policy_valid", "0 while the policy file has a mistake")
        about = "Time that inspection adds to a request, without waits for the model, a backoff or the store"
        self.added = Histogram("toolmend_added_seconds", about, buckets=_BUCKETS, registry=self.registry)

    def count(self, counter: Counter, *labels: str) -> None:
        series = self._series.get((counter, *labels))
        if series is None:
            series = self._series[counter, *labels] = counter.labels(*labels)
        series.inc()

    def count_action(self, action: Action) -> None:
        self.count(self._actions[action.kind], action.tool, action.rule)

    def watch_breakers(self, counts: Callable[[], dict[tuple[str, str], int]]) -> None:
        class Breakers(Collector):
            def collect(self) -> Iterable[Metric]:
                family = GaugeMetricFamily("toolmend_breakers", "Breakers in each state", labels=("tool", "state"))
                for labels, count in counts().items():
                    family.add_metric(labels, count)
                yield family

        self.registry.register(Breakers())

    def _counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"toolmend_{name}_total", about, labels, registry=self.registry)

    def _gauge(self, name: str, about: str) -> Gauge:
        gauge = Gauge(f"toolmend_{name}", about, registry=self.registry)
        gauge.set(1)
        return gauge
