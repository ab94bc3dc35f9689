"""The proxy's own errors in each API's shape. OpenAI's also serves the routes that belong to no API."""

from proxy.core.errors import ProxyError
from proxy.dialects.base import Json

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def openai_error(error: ProxyError) -> Json:
    return {"error": {"message": f"toolmend: {error}", "type": "toolmend_error", "param": None, "code": error.code}}


def anthropic_error(error: ProxyError) -> Json:
    kind = _TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    return {"type": "error", "error": {"type": kind, "message": f"toolmend: {error}", "code": error.code}}
