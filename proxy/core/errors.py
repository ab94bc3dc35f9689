"""The proxy's own errors, and what another server's error status means."""


def is_server_trouble(status: int) -> bool:
    """Whether an HTTP status puts the fault on the server's state, so that the same request may succeed later."""
    return status >= 500 or status in (408, 429)


class CommandError(Exception):
    """A command can't go on. The message is for the person who ran it, and says what to do."""


class ProxyError(Exception):
    """An answer to a request. Each dialect gives it its API's shape."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        # The SDKs resend a request on some statuses unless told that it can't help.
        self.headers = ({"x-should-retry": "false"} if status == 422 else {}) | (headers or {})
