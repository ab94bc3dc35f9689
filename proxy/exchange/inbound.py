"""A request as it came, with all that handling it needs."""

from aiohttp import web

from proxy.core.frozen import Value
from proxy.core.policy.settings import Policy
from proxy.dialects.dialect import Dialect
from proxy.exchange.recording.capture import Capture
from proxy.ops.request_trace import RequestTrace
from proxy.runtime import Runtime


class Inbound(Value, frozen=True):
    runtime: Runtime
    policy: Policy  # a reload doesn't change it for this request
    dialect: Dialect
    http: web.BaseRequest
    body: bytes
    trace: RequestTrace
    capture: Capture | None = None  # only while recording
