"""The order of the gateway's layers."""

from proxy.gateway import layers
from proxy.gateway.call import Layer
from proxy.gateway.idempotency import with_idempotency
from proxy.state.runtime import Runtime


def stacked_layers(runtime: Runtime) -> Layer:
    # From the inside out.
    stack = layers.with_bulkhead(layers.send_within_timeout)
    stack = layers.with_rate_limit(stack)
    stack = layers.with_retries(stack)
    stack = layers.with_breaker(stack, runtime.state)
    stack = with_idempotency(stack, runtime)
    return layers.with_fallback(stack)
