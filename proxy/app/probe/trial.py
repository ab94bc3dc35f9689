"""Sending each task directly and through a proxy. No tool is ever run."""

import json
import os
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
from tqdm import tqdm

from proxy.app.own_proxy import own_proxy
from proxy.app.probe import support
from proxy.app.probe.first_replies import FirstReplies
from proxy.app.probe.model_server import KEY_VARIABLE, TIMEOUT, Answer, ModelServer
from proxy.app.probe.report import ProbeReport, TaskResult
from proxy.app.probe.scoring import has_call_in_text, score
from proxy.app.probe.tasks import TASKS, declared
from proxy.core.errors import CommandError
from proxy.dialects.base import Json
from proxy.server.options import Options


async def probe(base_url: str, model: str, max_tokens: int) -> ProbeReport:
    started, key = time.monotonic(), os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise CommandError(f"{KEY_VARIABLE} must be one line of ASCII text")
    async with AsyncExitStack() as stack:
        # A slow model leaves a connection idle for longer than many servers keep it.
        connector = aiohttp.TCPConnector(force_close=True)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector, timeout=TIMEOUT))
        server = ModelServer(http, base_url, key)
        bar = stack.enter_context(tqdm(desc="server", total=len(TASKS), unit="task", leave=False, disable=None))
        common, greeting = await support.greet(server, model, max_tokens)
        tools = await support.tool_support(server, common, greeting)
        constraints = await support.constraint_support(server, common)
        window = await support.context_window(server, model)
        settings: Json = {"context_window": window} if window else {}
        drops_calls = await support.template_drops_calls(server, model)
        settings |= {"tools": "prompt"} if tools in ("refused", "ignored") or drops_calls else {}
        replay = FirstReplies(server)
        upstream = {"base_url": await stack.enter_async_context(replay.listening())} | settings
        proxy_url = await stack.enter_async_context(_proxy(upstream))
        results = []
        bar.reset()
        for number, task in enumerate(TASKS, 1):
            bar.set_description(task.name)
            request = common | {"messages": [{"role": "user", "content": task.question}]}
            request["tools"] = declared(*task.tools)
            if "seed" in common:  # with one seed for all, one unlucky first token would start every reply
                request["seed"] = number
            direct = await server.chat(request)
            replay.expect(request, direct)
            proxied, actions = await _through_proxy(server, proxy_url, request)
            form = "structured" if direct.calls else "text" if has_call_in_text(task, direct) else "none"
            stop = str(direct.choice.get("finish_reason") or "")
            results.append(
                TaskResult(task.name, score(task, direct), score(task, proxied), actions, form, direct.status, stop)
            )
            bar.update()
        models = await server.models()
    return ProbeReport(
        upstream=server.shown_url,
        model=model,
        unlisted=bool(models) and not any(support.is_model(one, model) for one in models),
        tools=tools,
        drops_calls=drops_calls,
        constraints=constraints,
        context_window=window,
        settings=settings,
        tasks=results,
        proxy_requests=replay.relayed,
        seconds=round(time.monotonic() - started),
    )


@asynccontextmanager
async def _proxy(upstream: Json) -> AsyncIterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "policy.yaml")
        config.write_text(json.dumps({"upstream": upstream, "limits": {"drain": 0}}))
        options = Options(config, port=0, ops_port=0)
        with own_proxy(options, os.environ | {"no_proxy": "*"}, Path(folder, "log")) as addresses:
            yield f"{addresses.data}/v1/chat/completions"


async def _through_proxy(server: ModelServer, url: str, request: Json) -> tuple[Answer, list[str]]:
    try:
        async with server.http.post(url, json=request, headers=server.headers) as response:
            actions = response.headers.get("x-toolmend-actions", "").replace(",", " ").split()
            return Answer(response.status, await response.read()), actions
    except (aiohttp.ClientError, TimeoutError):
        return Answer(502, b""), []
