"""The proxy's own errors in OpenAI's shape, which also serves the routes that belong to no API."""

from proxy.core.errors import ProxyError
from proxy.dialects.base import Json


def error_body(error: ProxyError) -> Json:
    return {"error": {"message": f"toolmend: {error}", "type": "toolmend_error", "param": None, "code": error.code}}
