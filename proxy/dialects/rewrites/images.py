"""The rewrites of images. A user's image is never taken away."""

import re
from collections.abc import Iterator
from itertools import count, groupby

from proxy.core import exact_json
from proxy.core.values import Rewrite
from proxy.dialects import content
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import changed_within, is_result, parts_within
from proxy.dialects.rewrites.history import LEAD_TO_PARTS, Messages, of_each_part, of_history
from proxy.dialects.rewrites.refusal import Refusal, Variant

IMAGE_NOTE, NOTE = "image_note", "[The tool gave an image here, which the model's provider refused.]"
_IMAGES = ("image", "image_url", "input_image")
_TYPE_BY_START = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_DATA_URL = re.compile(r"data:([\w/.+-]{0,60});base64,")
_TOO_MANY = re.compile(
    r"many.image|too many|at most|more than|number of images|(?:up to|maximum of) \d+ image|images? (?:limit|count)"
)
_COUNT = re.compile(r"(?:at most|more than|up to|max\w*(?: of| is|:)?|limit(?: of| is|:)?|>) (\d{1,3})\b")
_NONE_TAKEN = re.compile(r"support|variant|multi.?modal|vision|text.only|mmproj")
_PLACE = re.compile(r"(?:messages|input)[.\[](\d{1,6})")
_MANY = 20  # images, from which Anthropic takes only small ones


@of_each_part
def with_true_types(node: Json) -> Json:
    if node.get("type") not in _IMAGES:
        return node
    source, url = object_of(node.get("source")), node.get("image_url")
    if kind := _type_of(text_of(source.get("data"))):
        return node | {"source": source | {"media_type": kind}}
    if isinstance(url, dict) and isinstance(url.get("url"), str):
        return node | {"image_url": url | {"url": _relabelled(url["url"])}}
    return node | {"image_url": _relabelled(url)} if isinstance(url, str) else node


def _type_of(data: str, start: int = 0) -> str:
    return next((kind for first, kind in _TYPE_BY_START.items() if data.startswith(first, start)), "")


def _relabelled(url: str) -> str:
    label = _DATA_URL.match(url)
    return f"data:{kind};base64,{url[label.end() :]}" if label and (kind := _type_of(url, label.end())) else url


@of_history
def after_results(messages: Messages) -> Messages:
    """What is not text moves to a user's message, after the last result of its turn."""
    mended: Messages = []
    for are_results, run in groupby(messages, is_result):
        moved: list[Json] = []
        for message in run:
            parts = objects_in(message.get("content")) if are_results else []
            if images := [part for part in parts if "text" not in part]:
                moved += [{"type": "text", "text": f"From the result of {message.get('tool_call_id')}:"}, *images]
                message = message | {"content": content.joined(parts) or "See the next message."}
            mended.append(message)
        mended += [{"role": "user", "content": moved}] if moved else []
    return mended


def how_many_must_go(refusal: Refusal) -> Iterator[Variant]:
    """Of the tools' images, from the oldest on. The lesson is that number, so later images get their own chance."""
    text, history, gone = refusal.blame.text, refusal.history, refusal.amount_of(IMAGE_NOTE)
    images = _of_tools(history)
    is_too_large = refusal.status == 413 and 2 * len(exact_json.dumps(images[gone:])) > len(exact_json.dumps(history))
    if not ("image" in refusal.blame.causes or is_too_large) or not (left := len(images) - gone):
        return
    if _TOO_MANY.search(text):
        of_users = sum(part.get("type") in _IMAGES for part in parts_within(history, LEAD_TO_PARTS)) - len(images)
        most = int(stated[1]) if (stated := _COUNT.search(text)) else _MANY
        kept = max(most - of_users, 0) if most - of_users < left else left // 2
    elif _NONE_TAKEN.search(text):
        kept = 0
    elif (place := _PLACE.search(text)) and (up_to := len(_of_tools(history[: int(place[1]) + 1]))) > gone:
        kept = len(images) - up_to
    else:
        kept = left // 2 if not gone else 0
    yield "", len(images) - kept


def with_notes(body: Json, wire: WireRequest, row: Rewrite) -> Json:
    numbers, note = count(), {"type": wire.layout.text_type, "text": NOTE}

    def changed(node: Json) -> Json:
        field = "output" if "output" in node else "content"
        if not (is_result(node) and isinstance(parts := node.get(field), list)):
            return node
        is_image = (object_of(one).get("type") in _IMAGES and next(numbers) < row.amount for one in parts)
        return node | {field: [note if goes else one for one, goes in zip(parts, is_image, strict=True)]}

    field = wire.layout.history_field
    return body | {field: changed_within(body[field], ("content",), changed)} if field in body else body


def _of_tools(history: Messages) -> list[Json]:
    results = filter(is_result, parts_within(history, ("content",)))
    parts = (part for one in results for part in objects_in(one.get("output", one.get("content"))))
    return [part for part in parts if part.get("type") in _IMAGES]
