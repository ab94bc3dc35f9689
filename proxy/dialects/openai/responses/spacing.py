"""Keeping a later attempt's text apart from the earlier one's, since clients join a response's texts."""

from proxy.dialects.base import SEPARATOR, Json, object_of, objects_in, text_of


class Spacer:
    """Puts a gap before the attempt's first text, in every event that holds that text."""

    def __init__(self) -> None:
        self._place: tuple[object, object] | None = None  # its item and its part

    def spaced(self, event: Json) -> Json:
        kind, place = event.get("type"), (event.get("output_index"), event.get("content_index", 0))
        if self._place is None and kind == "response.output_text.delta":
            self._place = place
            return event | {"delta": SEPARATOR + text_of(event.get("delta"))}
        if place == self._place and kind == "response.output_text.done":
            return _spaced(event)
        if place == self._place and kind == "response.content_part.done":
            return event | {"part": _spaced(object_of(event.get("part")))}
        if self._place and place[0] == self._place[0] and kind == "response.output_item.done":
            item = object_of(event.get("item"))
            parts = [
                _spaced(one) if at == self._place[1] else one for at, one in enumerate(objects_in(item.get("content")))
            ]
            return event | {"item": item | {"content": parts}}
        return event


def _spaced(holder: Json) -> Json:
    return holder | {"text": SEPARATOR + text_of(holder.get("text"))}
