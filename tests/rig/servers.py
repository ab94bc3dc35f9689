"""The provider, the proxy and Redis."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import web

from tests.rig import ROOT, messages_rules, program, wire
from tests.rig.forked import Forked

TOOLMEND = (sys.executable, "-m", "proxy")
QUICK_RESENDS = {"proxy.core.loop.model.FIRST_WAIT": 0.005}
QUICK_KEEP_ALIVE = {"proxy.http.client_stream.KEEP_ALIVE_EVERY": 0.06}


def free_port():
    """It is left in TIME_WAIT, so a server can take it but the system won't offer it to another test run."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]


def self_signed(folder):
    """The paths of a new certificate for 127.0.0.1 and of its key."""
    certificate, key = f"{folder}/certificate.pem", f"{folder}/key.pem"
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    uses = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "keyUsage=digitalSignature,keyCertSign"]
    subprocess.run([*command, "-subj", "/CN=test", *uses], check=True, capture_output=True)
    return certificate, key


async def until(condition, seconds=15):
    """Wait for something that another process does. `condition` may be a coroutine function."""
    deadline = time.monotonic() + seconds
    while not (found := await made if asyncio.iscoroutine(made := condition()) else made):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.03)
    return found


def listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Provider:
    """Plays its answers in turn, and then the last one again. An answer is a Say or an aiohttp handler."""

    def __init__(self):
        self.count, self.stored, self.backend, self.loaded_models = 0, {}, None, []
        self.properties = {}
        self.play(wire.Say("Done."))

    def play(self, *answers):
        self.answers, self.raw, self.requests, self.sent, self.refused = list(answers), [], [], [], []

    @property
    def bodies(self):
        return [json.loads(raw) for raw in self.raw]

    async def __aenter__(self):
        server = web.Server(self.handle, handler_cancellation=True, access_log=None)
        self.runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self.runner.cleanup()

    async def handle(self, request):
        if request.path.startswith("/backend"):
            return await self.backend(request)
        if request.path == "/props":
            return web.json_response(self.properties)
        if request.path == "/api/ps":
            return web.json_response({"models": self.loaded_models})
        self.requests.append(request)
        self.raw.append(b"" if "Upgrade" in request.headers else await request.content.read())
        say = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        return await (say(request) if callable(say) else self.answer(request, say))

    async def answer(self, request, say, status=200):
        if request.path.endswith("messages"):
            return await self._messages(request, json.loads(self.raw[-1]), say, status)
        body, chat = json.loads(self.raw[-1]), request.path.endswith("completions")
        if why := wire.chat_refusal(body) if chat else wire.responses_refusal(body, self.stored):
            self.refused.append(why)
            return web.json_response({"error": {"message": why}}, status=400)
        self.count += 1
        message, final = wire.chat_message(say, self.count), wire.response(say, self.count)
        self.stored[body.get("conversation") or final["id"]] = [one[2] for one in say.numbered(self.count)]
        if not body.get("stream"):
            whole = wire.chat_whole(message, wire.finish(say), self.count) if chat else final
            self.sent.append(json.dumps(whole, indent=2).encode())
            return web.Response(status=status, body=self.sent[-1], content_type="application/json")
        steps = wire.chat_steps(message, wire.finish(say))
        events = wire.chat_events(steps, self.count, "stream_options" in body) if chat else wire.response_events(final)
        self.sent.append(b"".join(events))
        return await streaming(events, status=status)(request)

    async def _messages(self, request, body, say, status):
        if why := messages_rules.refusal(body):
            self.refused.append(why)
            error = {"type": "invalid_request_error", "message": why}
            return web.json_response({"type": "error", "error": error}, status=400)
        self.count += 1
        blocks = messages_rules.signed(body, wire.messages_blocks(say, self.count))
        if not body.get("stream"):
            self.sent.append(json.dumps(wire.messages_whole(say, self.count, blocks), indent=2).encode())
            return web.Response(status=status, body=self.sent[-1], content_type="application/json")
        events = wire.messages_events(say, self.count, blocks)
        self.sent.append(b"".join(events))
        return await streaming(events, status=status)(request)


def streaming(events, pause=0, then=None, status=200):
    """A handler that streams these events, and then awaits `then(request, stream)`."""

    async def handle(request):
        stream = web.StreamResponse(status=status, headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        for event in events:
            await stream.write(event)
            await asyncio.sleep(pause)
        if then:
            await then(request, stream)
        return stream

    return handle


def answering(status, body, **headers):
    async def handle(_):
        text = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(status=status, body=text, content_type="application/json", headers=headers)

    return handle


class Proxy:
    """Tests fork it, unless it has its own `command`, or a variable that is read on import. Trials never do."""

    forks = False

    def __init__(self, upstream, policy=None, *flags, env=None, state=None, command=TOOLMEND, timers=None):
        same_imports = not env or env.get("SSL_CERT_FILE") == os.environ.get("SSL_CERT_FILE")
        self.forks, self.timers = self.forks and same_imports and command is TOOLMEND, timers or {}
        assert self.forks or not timers
        self.folder = tempfile.TemporaryDirectory()
        self.config, self.log = Path(self.folder.name, "policies.yaml"), Path(self.folder.name, "log")
        self.config.write_text(json.dumps(policy or {}))
        self.port, self.ops_port = free_port(), free_port()
        self.url, self.ops = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{self.ops_port}"
        self.command = [*command, "serve", "--config", self.config, "--upstream", upstream]
        self.command += ["--port", str(self.port), "--ops-port", str(self.ops_port), *flags]
        self.env = (env or dict(os.environ)) | {"XDG_STATE_HOME": state or self.folder.name}

    async def __aenter__(self):
        with self.log.open("ab") as log:
            if self.forks:
                self.process = Forked(self.command[len(TOOLMEND) :], self.log, self.env, self.timers)
            else:
                self.process = subprocess.Popen(self.command, stderr=log, cwd=ROOT, env=self.env)
        await until(lambda: self.process.poll() is not None or listens(self.port), 60)
        assert self.process.poll() is None, self.log.read_text()
        return self

    async def __aexit__(self, *_):
        self.kill()
        self.folder.cleanup()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Redis:
    def __init__(self, *options, tls=False):
        self.options = options
        self.port, self.folder = free_port(), tempfile.TemporaryDirectory()
        self.url, self.listening = f"redis://127.0.0.1:{self.port}", ["--port", str(self.port)]
        if tls:
            certificate, key = self_signed(self.folder.name)
            self.url = f"rediss://:secret@127.0.0.1:{self.port}/1?ssl_ca_certs={certificate}"
            self.listening = ["--port", "0", "--tls-port", str(self.port), "--requirepass", "secret"]
            self.listening += ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]

    async def __aenter__(self):
        options = ["--bind", "127.0.0.1", *self.listening, "--save", "", "--dir", self.folder.name]
        self.process = subprocess.Popen([program("redis-server"), *self.options, *options], stdout=subprocess.DEVNULL)
        await until(lambda: listens(self.port))
        return self

    async def __aexit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.folder.cleanup()
