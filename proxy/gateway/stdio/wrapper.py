"""Every line between the client and the server. Calls go through the layers, and all else is relayed as it is."""

import asyncio
import os
import re
import signal
from collections.abc import Sequence
from typing import Any

from proxy.core.policy.mcp_names import gateway_name
from proxy.core.policy.settings import Policy
from proxy.dialects.base import Json, object_of
from proxy.gateway.mcp.attempts import McpRequest, is_call, own_id
from proxy.gateway.mcp.messages import LIST_CHANGED, cancellation, error_response, is_id, text_result, tools_in
from proxy.gateway.stdio.calls import Calls
from proxy.gateway.stdio.pipes import Line, Writer, read_lines
from proxy.gateway.stdio.process import ServerProcess
from proxy.gateway.stdio.server import Server
from proxy.gateway.stdio.session import OpenRequest, is_stateless
from proxy.runtime import Runtime

CALLS_END_WITHIN = 0.25  # seconds, once the client has closed its input
_CANCELLED, _TOO_LARGE = "notifications/cancelled", "the message is too large for toolmend; see limits.max_body"


async def wrap(command: Sequence[str], first: ServerProcess, name: str, credential: str, policy: Policy) -> None:
    """Raises CommandError if the server can't be kept running."""
    runtime, stop, hurry = Runtime(policy), asyncio.Event(), asyncio.Event()
    runtime.telemetry.log.take_over_logging()

    def stop_at_once() -> None:
        stop.set()
        hurry.set()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop_at_once)
    client = Writer(os.fdopen(os.dup(1), "wb"), stop.set)
    wrapper = Wrapper(command, first, name, credential, runtime, client)
    read_lines(os.fdopen(os.dup(0), "rb"), policy.limits.max_body, wrapper.from_client, stop.set)
    alive = runtime.spawn(wrapper.server.keep_alive(wrapper.after_death))
    if policy.has_once or policy.has_keys:
        runtime.spawn(runtime.sweep_store())
    try:
        await asyncio.wait((alive, runtime.spawn(stop.wait())), return_when=asyncio.FIRST_COMPLETED)
        if alive.done():
            alive.result()
        await wrapper.calls.ended(CALLS_END_WITHIN)  # or have at least been sent
        alive.cancel()
        await wrapper.server.stop(hurry)
        await wrapper.calls.ended(CALLS_END_WITHIN)
    finally:
        await runtime.close()
        client.close()
        client.thread.join(CALLS_END_WITHIN)


class Wrapper:
    def __init__(
        self, command: Sequence[str], first: ServerProcess, name: str, credential: str, runtime: Runtime, client: Writer
    ) -> None:
        self._name, self._runtime, self._client = name, runtime, client
        self._questions: dict[Any, Any] = {}  # the server's open requests: its own id for each that the client has
        self.server = Server(command, first, runtime, client, self._from_server)
        self.calls = Calls(runtime, self.server, client, credential, lambda: bool(self._questions))

    def from_client(self, line: Line) -> None:
        message, server = line.message, self.server
        method, has_id = message.get("method"), is_id(message.get("id"))
        if has_id and not method:
            self._answer_server(line)
        elif has_id:
            self._ask_server(line)
        elif method == _CANCELLED:
            self._cancel(message)
        elif line.raw:
            if method == "notifications/initialized":
                server.session.initialized = line.raw
            if not server.is_restarting:  # a new server is told of that one, and has no use for the others
                server.send(line.raw)

    def after_death(self, given_up: list[Any]) -> None:
        for request_id in given_up:
            self._client.send(error_response(request_id, "the server died before it answered, and is started again"))
        for request_id in self._questions:
            self._client.send(cancellation(request_id, "the server died"))
        self._questions.clear()

    def _ask_server(self, line: Line) -> None:
        message, session, policy = line.message, self.server.session, self._runtime.policy
        session.note(message)
        if not line.raw or (not line.is_read and (policy.has_once or policy.has_keys)):
            refusal = error_response(message["id"], _TOO_LARGE)
            if message["method"] == "tools/call":
                refusal = text_result(f"Error: {_TOO_LARGE}. Nothing was sent.", True, session.is_stateless)
            self._client.send(refusal | {"id": message["id"]})
        elif is_call(message):
            self.calls.start(McpRequest(line.raw, message, self._name, is_stateless(message)))
        else:
            session.open[message["id"]] = OpenRequest(line.raw, message)
            self.server.send_open_requests()

    def _cancel(self, message: Json) -> None:
        if not is_id(request_id := (params := object_of(message.get("params"))).get("requestId")):
            return
        relayed = self.server.session.open.pop(request_id, None)
        if (known_as := request_id if relayed and relayed.is_sent else self.calls.cancel(request_id)) is not None:
            self.server.send(message | {"params": params | {"requestId": known_as}})

    def _answer_server(self, line: Line) -> None:
        """An answer to a server that has died since is dropped."""
        if (own := self._questions.pop(line.message["id"], None)) is None:
            return
        if not line.raw or not (line.is_read or own == line.message["id"]):
            self.server.send(error_response(own, _TOO_LARGE))
        else:
            self.server.send(line.raw if own == line.message["id"] else line.message | {"id": own})
        self._restart_timeouts()

    def _from_server(self, line: Line) -> None:
        message = line.message
        method, has_id = message.get("method"), is_id(message.get("id"))
        if not line.is_protocol:
            self._runtime.telemetry.log.writer.write(line.raw.decode(errors="replace"))
        elif has_id and method:
            self._ask_client(line)
        elif has_id:
            self._answer_client(message["id"], line)
        elif method == _CANCELLED and self._withdraw(object_of(message.get("params")).get("requestId")):
            return
        elif line.raw and (method != "notifications/progress" or self.calls.is_news(message)):
            if method == LIST_CHANGED:
                self._runtime.mcp_catalog.list_changed(self._name)
            self._client.send(line.raw)

    def _answer_client(self, request_id: Any, line: Line) -> None:
        """A response that nobody waits for is to a call that timed out, or to a request of the wrapper's own."""
        session = self.server.session
        if self.server.answered(request_id, line):
            return
        if not (request := session.open.pop(request_id, None)):
            if isinstance(request_id, str) and re.fullmatch(r"[0-9]{1,18}", request_id):  # clients take it as a number
                self._answer_client(int(request_id), line)
            return
        if "result" in line.message:
            session.accepted(request.message)
        for tool, listed in tools_in(line.message).items() if request.message["method"] == "tools/list" else ():
            self._runtime.mcp_catalog.note(gateway_name(self._name, tool), listed)
        self._client.send(line.raw or error_response(request_id, _TOO_LARGE))

    def _ask_client(self, line: Line) -> None:
        own = line.message["id"]
        if not line.raw or (self.server.restarts and not line.is_read):
            self.server.send(error_response(own, _TOO_LARGE))
            return
        # A new server counts its ids from the start, and must not get a person's answer to the old one's question.
        self._questions[known_as := own_id() if self.server.restarts else own] = own
        self._client.send(line.message | {"id": known_as} if self.server.restarts else line.raw)
        for transport in self.calls.running if line.message["method"] not in ("ping", "roots/list") else ():
            transport.commit()
        self._restart_timeouts()

    def _withdraw(self, own: Any) -> bool:
        for known_as in [known_as for known_as, one in self._questions.items() if one == own]:
            del self._questions[known_as]
            self._client.send(cancellation(known_as, "the server withdrew it"))
            self._restart_timeouts()
            return True
        return False

    def _restart_timeouts(self) -> None:
        for transport in self.calls.running:
            transport.restart_timeout()
