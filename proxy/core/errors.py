"""The proxy's own errors. Each dialect gives them its API's shape."""


class ProxyError(Exception):
    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        # The SDKs resend a request on some statuses unless told that it can't help.
        self.headers = ({"x-should-retry": "false"} if status == 422 else {}) | (headers or {})
