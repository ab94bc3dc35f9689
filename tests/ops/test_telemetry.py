import json
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from proxy.ops.telemetry import MAX_LABELS
from tests.rig import ROOT, missing, program, wire
from tests.rig.servers import Proxy, answering, until
from tests.rig.talk import TRACE, Talk, use
from tests.rig.wire import call

HOSTILE = 'a"b\nc=d \x1b[31m{x}\\'


async def page(http, proxy, path):
    async with http.get(proxy.ops + path) as reply:
        return await reply.text()


async def test_each_intervention_is_one_line_with_no_content(provider, http):
    for form in ("text", "json"):
        async with Proxy(f"{provider.url}/v1", {"log": {"format": form}}) as proxy:
            talk = Talk(proxy.url, tools=[wire.tool(HOSTILE), wire.tool("book")], key="sk-hush")
            provider.play(wire.call("hush_name", {}), wire.call(HOSTILE, "{'q': 'hush'}"))
            await talk.ask(extra_headers={"X-Request-Id": "r-1"})
            await use(provider, talk, "book", f"{TRACE} hush")
            lines = proxy.log.read_text().splitlines()[3:]
            metrics = await page(http, proxy, "/metrics")
            assert "hush" not in "".join(lines) + metrics + await page(http, proxy, "/status")
            assert len(lines) == 3 and all(line.isprintable() for line in lines) and "r-1" in lines[1]
            assert list(text_string_to_metric_families(metrics))
    assert [json.loads(line)["rule"] for line in lines] == ["unknown_tool", "syntax", "error"]


async def test_labels_are_bounded(running, provider, http):
    proxy = await running()
    names = [f"t{n}" for n in range(2 * MAX_LABELS)]
    provider.play(wire.Say(calls=[(name, '{"q": "x"}') for name in names]))
    await Talk(proxy.url, tools=list(map(wire.tool, names))).ask()
    assert len(set(re.findall(r'tool="(.*?)"', await page(http, proxy, "/metrics")))) == MAX_LABELS + 1


async def test_alerts_dashboard_and_docs_name_real_metrics(running, http):
    real = set(re.findall(r"(?m)^# TYPE (\w+)", await page(http, await running(), "/metrics")))
    alerts = yaml.safe_load((ROOT / "monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((ROOT / "monitoring/dashboard.json").read_text())["panels"]
    queries = [rule["expr"] for rule in alerts] + [target["expr"] for panel in panels for target in panel["targets"]]
    for query in queries:
        used = {name.removesuffix("_bucket") for name in re.findall(r"toolmend_\w+", query)}
        assert used and used <= real, query
    docs = (ROOT / "docs/monitoring.md").read_text("utf-8")
    named = [name.removeprefix("toolmend_") for name in real if "process" not in name] + [
        rule["alert"] for rule in alerts
    ]
    assert [name for name in named if f"`{name}`" not in docs] == []


def test_promtool_accepts_the_alert_rules():
    checked = subprocess.run(
        [program("promtool"), "check", "rules", ROOT / "monitoring/alerts.yaml"], capture_output=True
    )
    assert checked.returncode == 0, checked


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
async def test_spans_join_the_callers_trace(provider, mode):
    try:
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
    except ImportError:
        missing("the otel extra")
    exported, parent = [], f"00-{'a' * 32}-{'b' * 16}-01"

    async def collect(request):
        exported.append(ExportTraceServiceRequest.FromString(await request.content.read()))
        return await answering(200, b"")(request)

    provider.backend = collect
    provider.play(call("Get-Weather", {"city": "Paris", "days": "3"}))
    async with Proxy(f"{provider.url}/v1", {"mode": mode, "tracing": {"endpoint": f"{provider.url}/backend"}}) as proxy:
        await Talk(proxy.url).ask(extra_headers={"traceparent": parent})
        proxy.process.terminate()
        await until(lambda: exported)
    (span,) = exported[0].resource_spans[0].scope_spans[0].spans
    assert (span.parent_span_id.hex(), [event.name for event in span.events]) == ("b" * 16, ["repair", "repair"])
    sent_as = span.span_id.hex() if mode == "enforce" else "b" * 16
    assert provider.requests[0].headers["traceparent"] == f"00-{'a' * 32}-{sent_as}-01"
