"""Asking the model's server, and saying what went wrong."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import aiohttp
from yarl import URL

from proxy.core.errors import CommandError
from proxy.dialects.base import Json, object_of
from proxy.http.client import egress_proxy
from proxy.http.upstream import joined

KEY_VARIABLE = "OPENAI_API_KEY"
TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=600)


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes

    @cached_property
    def fields(self) -> Json:
        try:
            return object_of(json.loads(self.body))
        except ValueError:
            return {}

    @property
    def choice(self) -> Json:
        return next(iter(as_objects(self.fields.get("choices"))), {}) if self.status == 200 else {}

    @property
    def text(self) -> str:
        return str(object_of(self.choice.get("message")).get("content") or "")

    @property
    def calls(self) -> list[Json]:
        return as_objects(object_of(self.choice.get("message")).get("tool_calls"))

    @property
    def error(self) -> str:
        error = self.fields.get("error")
        return str(object_of(error).get("message") or error or self.body.decode(errors="replace"))

    @property
    def prompt_tokens(self) -> Any:
        return object_of(self.fields.get("usage")).get("prompt_tokens")


def as_objects(value: object) -> list[Json]:
    return [object_of(one) for one in value] if isinstance(value, list) else []


@dataclass(frozen=True)
class ModelServer:
    http: aiohttp.ClientSession
    base_url: str
    key: str

    @property
    def shown_url(self) -> str:
        """A query may hold a key."""
        return self.base_url.partition("?")[0]

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})

    async def chat(self, request: Json) -> Answer:
        return await self.send("POST", joined(self.base_url, "/chat/completions"), json.dumps(request).encode())

    async def get(self, path: str) -> Json:
        """`path` starts at the server's root, where /v1 stands for the base URL."""
        root = self.shown_url.rstrip("/").removesuffix("/v1")
        url = joined(self.base_url, path.removeprefix("/v1")) if path.startswith("/v1/") else joined(root, path)
        try:
            return (await self.send("GET", url, b"")).fields
        except CommandError:
            return {}

    async def send(self, method: str, url: URL, body: bytes) -> Answer:
        try:
            async with self.http.request(
                method, url, data=body or None, headers=self.headers, proxy=egress_proxy(url), allow_redirects=False
            ) as response:
                return Answer(response.status, await response.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            why = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise CommandError(
                f"got no answer from {self.shown_url} ({why}); check that the server runs, and check --upstream"
            ) from None

    async def explain(self, answer: Answer, model: str) -> CommandError:
        """Why a plain request, which every server should take, got no reply."""
        said = (answer.error.replace(self.key, "…") if self.key else answer.error).strip()[:200]
        if answer.status in (401, 403):
            advice = f"it refuses the key in {KEY_VARIABLE}" if self.key else f"set {KEY_VARIABLE} to its API key"
        elif (models := await self.models()) and model not in models and answer.status in (400, 404, 422):
            advice = f"set --model to one that it lists, such as {', '.join(map(repr, models[:8]))}"
        elif not self.shown_url.rstrip("/").endswith("/v1"):
            advice = "--upstream usually ends in /v1"
        else:
            advice = "check --upstream and --model"
        return CommandError(f"{self.shown_url} answered {answer.status} with {said!r}; {advice}")

    async def models(self) -> list[str]:
        return [str(one.get("id")) for one in as_objects((await self.get("/v1/models")).get("data"))]
