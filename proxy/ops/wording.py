"""Each action in plain words, for the log, the status page and `toolmend explain`."""

from proxy.core.values import Action

WOULD_HAVE = "would have"
_PARTICIPLES = {"gave": "given", "took": "taken", "hid": "hidden"}
_FAULTS = {
    "cut_off": "the call was cut off",
    "syntax": "the call had no single reading",
    "schema": "the arguments did not fit the schema",
    "markup": "a value held the markup of a call",
    "unknown_tool": "the call named no declared tool",
    "masked_tool": "the call was to a masked tool",
    "not_allowed": "tool_choice did not allow the call",
    "no_call": "the reply promised a call and held none",
    "too_many_calls": "the reply held too many calls",
    "empty": "the reply was empty",
    "malformed_call": "the provider dropped a malformed call",
    "silence": "the reply to a result was empty",
    "call_required": "tool_choice demands a call, and the reply held none",
    "several_calls": "the reply held several calls, and the client takes one",
    "unconfirmed": "a call in the text may have been only an example",
    "repeated_calls": "the reply repeated one call in a loop",
    "cut_marker": "the reply held the marker of a cut result",
    "overwrite": "the call would replace what the model has seen only in part",
    "already_done": "the call had the key of a write that an earlier conversation finished",
    "no_key": "the call lacked an argument that `once` goes by",
    "output": "the answer did not fit the response format",
    "too_large": "the arguments were too large",
    "not_in_conversation": "the mended call would not be in the stored conversation",
}
_ONE_PROVIDER = "keep each conversation with the model and the API key that began it"
# What each rewrite does, and the setting that would save its refused request.
_REWRITES = {
    "roles": ("put the roles in the order that the provider wants", "have the agent send one `system` message, first"),
    "system_role": (
        "moved the system prompt into the first message",
        "turn off the agent's system role for this model",
    ),
    "blank_text": ("left out empty text", "have the agent drop empty text from its history"),
    "empty_result": ("filled in an empty result", "have each tool return some text"),
    "null_content": ("replaced null content", "have the agent send empty text in place of null"),
    "empty_turn": ("left out an empty turn", "have the agent drop empty replies from its history"),
    "call_form": ("gave past calls legal names", "have the agent drop calls to unknown tools from its history"),
    "id_form": ("gave past calls ids that the provider takes", _ONE_PROVIDER),
    "duplicate_tool": ("dropped a tool that was declared twice", "register each tool and MCP server only once"),
    "tools_kept": (
        "kept masked tools on offer, as the provider wants some",
        "set `upstream.mask: reject` in the policy",
    ),
    "schema": (
        "simplified the schemas that the provider refuses",
        "turn off strict tools in the agent, or simplify them",
    ),
    "no_parameters": (
        "left out the schema of a tool that has no arguments",
        "declare such a tool without `parameters`",
    ),
    "name": (
        "gave aliases to the tools whose names the provider refuses",
        "shorten the names of tools and MCP servers",
    ),
    "tool_choice": ("enforced a tool_choice that the provider refuses", "set the agent's `tool_choice` to `auto`"),
    "tools_by_prompt": ("described the tools in the prompt", "set `upstream.tools: prompt` in the policy"),
    "hint": ("left out a hint that the provider refuses", "stop the agent from sending `{}`"),
    "parameter": ("left out a parameter that the provider refuses", "unset `{}` in the agent's model settings"),
    "echo": ("left out a field that the agent had echoed", "stop the agent from sending `{}` back"),
    "limit_name": ("gave the limit on the reply its other name", "set the agent's limit by a name other than `{}`"),
    "reply_limit": ("lowered the limit on the reply", "lower `max_tokens` in the agent's model settings"),
    "without_thinking": ("left out thinking whose signature the provider refuses", _ONE_PROVIDER),
    "old_reasoning": ("left out reasoning items that the provider can't read", _ONE_PROVIDER),
    "lone_reasoning": ("left out reasoning that led to nothing", "have the agent keep each reply's items together"),
    "thinking_off": ("turned thinking off for a turn that has lost its block", "have the agent keep thinking blocks"),
    "reasoning_content": ("filled in missing reasoning", "have the agent send `reasoning_content` back"),
    "thought_signature": ("filled in a missing thought signature", "have the agent send `extra_content` back"),
    "image_type": ("corrected the type of an image", "have the tool state its images' real type"),
    "image_in_result": ("moved an image out of a result", "have the agent send a tool's images as the user's"),
    "image_note": (
        "replaced a tool's images with a note",
        "have the agent keep fewer images, or use a model that sees",
    ),
    "surrogate": ("replaced half a surrogate pair", "have the agent cut texts between whole characters"),
}
_WORDS = {
    "repair": {
        "syntax": "mended the JSON of a call",
        "types": "gave values the types that the schema asks for",
        "key_name": "corrected the spelling of an argument's name",
        "markup": "read arguments that came as markup",
        "wrapper": "took the arguments out of a wrapper",
        "name": "corrected the spelling of a tool's name",
        "namespace": "gave a call its tool's namespace",
        "one_call": "kept one call, as the client takes no more",
        "answer": "took an answer out of a grammar's JSON",
        "output": "mended an answer to fit the response format",
        "alias": "gave a call its tool's own name in place of an alias",
        "id": "gave a call an id of its own",
        "copy": "dropped the copy of a call that came twice under one id",
        "lenient": "let json-repair guess at the arguments",
        "stream": "put a faulty stream back together",
        "envelope": "corrected the shape of a call",
        "finish_reason": "corrected the finish reason",
        "blank_call": "dropped an empty call",
        "parallel_wrapper": "unpacked a batch of calls",
        "call_in_name": "took a call out of the name field",
        "provider_error": "recovered a call from a provider's error",
        "filtered_call": "withheld a call that a content filter had cut",
    },
    "lift": {"": "lifted a call out of the text"},
    "reprompt": {rule: f"asked the model again: {fault}" for rule, fault in _FAULTS.items()},
    "exhausted": {rule: f"gave up on a reply: {fault}" for rule, fault in _FAULTS.items()},
    "give_way": {rule: f"left a reply for the agent to deal with: {fault}" for rule, fault in _FAULTS.items()},
    "gate": {
        "repeat": "withheld a retry that repeated an earlier write",
        "": "withheld a reply that would save part of a result as the whole",
    },
    "page": {
        "find": "searched a cut result for the model",
        "offset": "served a page of a cut result",
        "limit": "told the model that it has read as many pages as one reply may",
        "refused": "sent the results whole, since the provider refused a page",
        "given_up": "stopped a model that kept asking for pages",
        "dropped": "dropped a request for a page, so that the calls beside it could go to the agent",
    },
    "constrain": {
        "second_sample": "asked once more, to see if a grammar's choice holds",
        "": "held the next reply to a schema",
    },
    "resend": {
        "rate_limit": "waited out a rate limit in mid-stream",
        "provider_error": "sent a request again after a provider's passing error",
    },
    "replay": {
        "attempt_2": "had the agent run a failed call again, without the model",
        "": "had the agent run a call yet again, as its replay failed too",
    },
    "mask": {
        "breaker": "hid a failing tool from the model",
        "budget": "hid a tool from a conversation that keeps failing with it",
    },
    "truncate": {
        "result": "shortened a large result",
        "error": "cut an error down to its cause",
        "loop": "told the model that it keeps repeating a call",
        "note": "added advice to an error",
    },
    "fit": {
        "overflow": "saw the provider refuse a prompt as too long",
        "dropped": "saw the server drop part of a prompt that was too long",
        "old_results": "shortened old results to fit the model's window",
        "rewritten": "put results in a denser form to fit the model's window",
        "newest_results": "shortened even the newest results to fit the model's window",
        "no_room": "could not fit the prompt into the model's window, even with its results cut",
    },
    "adapt": {name: said for name, (said, _) in _REWRITES.items()},
    "shortlist": {
        "refused": "saw the provider refuse a request for having too many tools",
        "left_out": "left tools out of the prompt, since there are more than the model can take",
    },
    "search": {
        "found": "found tools for the model that were left out",
        "nothing": "saw the model search for a tool that is not there",
        "limit": "told the model that it has searched as often as one reply may",
        "refused": "saw the provider refuse the answer to a search for tools",
        "given_up": "stopped a model that kept searching for tools",
        "dropped": "dropped a search for tools, so that the calls beside it could go to the agent",
    },
    "heal": {name: said for name, (said, _) in _REWRITES.items()} | {"": "mended a history that providers refuse"},
    "once": {
        "repeat": "withheld a repeat of a write that may run only once",
        "duplicate": "dropped the second of two equal writes in one reply",
        "same_key": "withheld a reply with two writes for one key",
        "no_key": "withheld a write that lacks an argument of its key",
        "undeclared": "withheld a write whose schema lacks an argument that `once` goes by",
        "store_unavailable": "withheld a write, as the store could not lock it",
        "unknown": "saw a result that leaves the outcome of a write unknown",
        "no_result": "saw no result for a write",
        "released": "saw that an operator has released the lock of a write",
    },
    "key": {
        "undeclared": "could not fill in idempotency_arg, which the tool does not declare",
        "already_done": "withheld a call that had the key of a write which an earlier conversation finished",
        "new": "gave a call a new idempotency key",
        "reused": "gave a repeated call its earlier idempotency key",
    },
    "breaker": {"opened": "opened the breaker", "closed": "closed the breaker"},
    "relay": {
        "unusable_schema": "could not use all of the tool's schema, so a call was not fully validated",
        "websocket": "a WebSocket is only relayed, so nothing in it is protected",
        "plain_text_history": "an agent's history is plain text, so its calls are repaired but no result is seen",
        "rewritten_ids": "an agent rewrites call ids, so replays are known only by their place",
        "unexpected_content_type": "a reply was not in the form that was asked for, so it was only relayed",
        "link_too_large": "could not remember a rewritten reply",
        "": "relayed a body without inspecting it",
    },
    "unanswered": {"": "saw no result for a call; the agent may have crashed"},
    "gateway": {
        "no_key": "found no idempotency key in a call, so it is not locked",
        "retry": "retried a call to the tool's service",
        "fallback": "answered with the tool's fallback",
        "repeat": "answered a repeated call with the stored response",
        "unknown": "got no answer that shows what became of a write, so its outcome is unknown",
        "": "refused a call to the tool's service",
    },
}


def in_words(action: Action, shadow: bool = False) -> str:
    words = _WORDS[action.kind]
    said = words.get(action.rule) or words[""]
    # The breaker, the gateway and the counting of results work the same in shadow mode.
    if not shadow or action.kind in ("breaker", "gateway", "unanswered", "relay") or said.startswith(("could", "saw")):
        return said
    verb, _, rest = said.partition(" ")
    return f"{WOULD_HAVE} {_PARTICIPLES.get(verb, verb)} {rest}"


def advice_for(action: Action) -> str:
    """Empty unless the action is a rewrite."""
    if action.kind not in ("adapt", "heal") or action.rule not in _REWRITES:
        return ""
    return f"To save the refused request, {_REWRITES[action.rule][1].format(action.detail)}."
