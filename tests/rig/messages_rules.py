"""What a strict provider of the Messages API refuses. It binds each thinking block to all that precedes it."""

import hashlib
import json
import re

THINKING = ("thinking", "redacted_thinking")


def blocks_in(message):
    given = message["content"]
    return [{"type": "text", "text": given}] if isinstance(given, str) else given


def signature(body, before, thought):
    """`before` has the role and the block of all that precedes. Other thinking and cache marks don't count."""
    bound = [body.get("system"), body.get("tools"), [one for one in before if one[1]["type"] not in THINKING], thought]
    unmarked = json.loads(
        json.dumps(bound), object_hook=lambda one: {key: one[key] for key in one if key != "cache_control"}
    )
    return hashlib.sha256(json.dumps(unmarked, sort_keys=True).encode()).hexdigest()[:24]


def _flat(body):
    return [(message["role"], block) for message in body["messages"] for block in blocks_in(message)]


def signed(body, blocks):
    """The blocks of a reply to this request, with their signatures."""
    before = _flat(body)
    for block in blocks:
        sign = {"signature": signature(body, before, block["thinking"])} if block["type"] == "thinking" else {}
        before.append(("assistant", block | sign))
    return [block for _, block in before[len(before) - len(blocks) :]]


def refusal(body):
    flat, open_calls, known = _flat(body), [], set()
    if body.get("tools") == [] or ("tool_choice" in body and "tools" not in body):
        return "no tools"
    if not all(message["content"] for message in body["messages"][:-1]):
        return "all messages must have non-empty content"
    for at, (role, block) in enumerate(flat):
        kind, last_of_turn = block["type"], at + 1 == len(flat) or flat[at + 1][0] != role
        if kind == "tool_result":
            if role != "user" or block["tool_use_id"] not in open_calls:
                return "unexpected `tool_use_id` found in `tool_result` blocks"
            if block.get("is_error") and not block.get("content"):
                return "content cannot be empty if `is_error` is true"
            open_calls.remove(block["tool_use_id"])
        elif open_calls and (role != "assistant" or flat[at - 1][0] != role):
            return "`tool_use` ids were found without `tool_result` blocks immediately after"
        if kind == "tool_use":
            legal = re.fullmatch(r"[\w-]+", block["id"]) and re.fullmatch(r"[\w-]{1,128}", block["name"])
            if not legal or block["id"] in known or not isinstance(block["input"], dict):
                return "a call is bad, or its id is not unique"
            open_calls.append(block["id"])
            known.add(block["id"])
        if kind == "text" and not block["text"].strip():
            return "text content blocks must contain non-whitespace text"
        if kind in THINKING and last_of_turn:
            return "The final block in an assistant message cannot be `thinking`"
        if kind == "thinking" and block["signature"] != signature(body, flat[:at], block["thinking"]):
            return "The block is bound to a different conversation"
    return "`tool_use` ids were found without `tool_result` blocks immediately after" if open_calls else None
