"""Scans the streamed text of a reply that must be JSON. Unless it starts as JSON, all of it is held to be mended."""

from proxy.core.text_calls.scanner import TextCallScanner
from proxy.core.values import ToolSet


def starts_as_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


class OutputScanner(TextCallScanner):
    def __init__(self, toolset: ToolSet, lift: bool) -> None:
        super().__init__(toolset, lift)
        # Otherwise this is not known until the first character that isn't white space.
        self._passes: bool | None = False if toolset.holds_output else None

    @property
    def holding(self) -> bool:
        return self._passes is False or super().holding

    @property
    def idle(self) -> bool:
        return bool(self._passes) and super().idle

    def feed(self, text: str) -> str:
        if self._passes is None and text.strip():
            self._passes = starts_as_json(text)
        free = super().feed(text)
        return "" if self._passes is False else free

    def may_hold_calls(self) -> bool:
        return self._passes is False or super().may_hold_calls()
