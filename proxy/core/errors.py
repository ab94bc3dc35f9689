"""The proxy's own errors, in OpenAI's shape."""

import json
from typing import Any

from aiohttp import web


class ProxyError(Exception):
    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        # The SDKs resend a request on some statuses unless told that it can't help.
        self.headers = ({"x-should-retry": "false"} if status == 422 else {}) | (headers or {})

    def error(self) -> dict[str, Any]:
        return {"message": f"toolmend: {self}", "type": "toolmend_error", "param": None, "code": self.code}

    def body(self) -> bytes:
        return json.dumps({"error": self.error()}).encode()

    def response(self) -> web.Response:
        return web.Response(status=self.status, body=self.body(), headers=self.headers, content_type="application/json")
