"""OpenTelemetry spans. Nothing of it is imported unless the policy names an endpoint."""

from collections.abc import Mapping, MutableMapping
from typing import Any

from proxy.core.errors import CommandError
from proxy.core.policy.settings import Tracing
from proxy.core.values import Action


class Span:
    def __init__(self, span: Any, context: Any, propagator: Any) -> None:
        self._span, self._context, self._propagator = span, context, propagator

    def note(self, action: Action) -> None:
        self._span.add_event(action.kind, {"toolmend.rule": action.rule, "gen_ai.tool.name": action.tool})

    def propagate(self, headers: MutableMapping[str, str]) -> None:
        self._propagator.inject(headers, self._context)

    def end(self, failure: object = None) -> None:
        if failure:
            self._span.set_attribute("error.type", getattr(failure, "code", type(failure).__name__))
        self._span.end()


class Tracer:
    def __init__(self, endpoint: str) -> None:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._trace, self._propagator = trace, TraceContextTextMapPropagator()
        self._provider = TracerProvider(resource=Resource.create({"service.name": "toolmend"}))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=3)))
        self._tracer = self._provider.get_tracer("toolmend")

    def span(self, name: str, headers: Mapping[str, str]) -> Span:
        span = self._tracer.start_span(name, self._propagator.extract(headers), self._trace.SpanKind.SERVER)
        return Span(span, self._trace.set_span_in_context(span), self._propagator)

    def close(self) -> None:
        self._provider.shutdown()


def start(settings: Tracing) -> Tracer | None:
    try:
        return Tracer(settings.endpoint) if settings.endpoint else None
    except ImportError:
        raise CommandError("tracing.endpoint needs the otel extra: pip install '.[otel]' in a clone") from None
