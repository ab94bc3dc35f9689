"""Replies in which the call is lost or may be only a suggestion, so that the model is asked again."""

import json

import pytest

from proxy.dialects.anthropic.blocks import is_signed
from tests.rig import wire
from tests.rig.offline import chat_result, exchange
from tests.rig.servers import answering, streaming
from tests.rig.talk import FORMS, GOOD, PARIS, TOOLS, Talk
from tests.rig.wire import Say

WANTED = [("get_weather", PARIS)]
BARE = json.dumps({"name": "get_weather", "arguments": PARIS})
UNDECODABLE = {"error": {"type": "BadRequestError", "message": "Expecting ',' delimiter: line 1 column 9 (char 8)"}}
every_form = pytest.mark.parametrize(("api", "stream"), FORMS)


@pytest.fixture
async def url(running):
    return (await running({"tools": {"get_weather": {"effect": "read"}}})).url


@every_form
async def test_a_header_that_vllm_cannot_parse_is_asked_again(url, provider, api, stream):
    provider.play(answering(500, {"error": {"message": "unexpected tokens remaining in message header: []"}}), GOOD)
    assert (await Talk(url, api, stream).ask()).calls == WANTED


async def test_vllms_decoding_error_means_a_malformed_call_only_on_messages(url, provider):
    provider.play(answering(400, UNDECODABLE), GOOD)
    assert (await Talk(url, "messages").ask()).calls == WANTED
    provider.play(answering(400, UNDECODABLE), GOOD)
    assert (await Talk(url, "chat").post()).status == 400


async def test_llama_cpps_error_event_is_asked_again(url, provider):
    error = b'event: error\ndata: {"code": 500, "message": "Invalid diff: x", "type": "server_error"}\n\n'
    provider.play(streaming([wire.messages_events(GOOD)[0], error]), GOOD)
    assert (await Talk(url, "messages", True).ask()).calls == WANTED


def test_vllms_random_signature_binds_nothing():
    assert not is_signed({"type": "thinking", "signature": "0123456789abcdef" * 2})
    assert is_signed({"type": "thinking", "signature": "EqQBCkYIBxgCKkA" * 9})


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_a_stream_that_ends_before_any_answer_is_asked_again(url, provider, api):
    thought = Say("", reasoning="I should look.")
    events = {
        "chat": wire.chat_events([{"delta": {"role": "assistant", "reasoning": "Hm."}}], done=False),
        "responses": wire.response_events(wire.response(thought))[:-2],
        "messages": wire.messages_events(thought)[:-4],
    }
    provider.play(streaming(events[api]), GOOD)
    assert (await Talk(url, api, True).ask()).calls == WANTED


@pytest.mark.parametrize(("fingerprint", "requests"), [("fp_ollama", 2), ("fp_other", 1)])
async def test_a_stream_that_ends_after_text_is_asked_again_only_on_ollama(url, provider, fingerprint, requests):
    choice = {"index": 0, "delta": {"role": "assistant", "content": "I will look."}}
    provider.play(streaming(wire.sse([{"id": "c", "system_fingerprint": fingerprint, "choices": [choice]}])), GOOD)
    await Talk(url, "chat", True).post()
    assert len(provider.requests) == requests


@every_form
async def test_a_reply_that_is_only_a_thought_is_asked_again(url, provider, api, stream):
    for thought in ("<think>I should look.</think>\n", "I should look.\n</think>", "<think>\nI should look."):
        provider.play(Say(thought), GOOD)
        assert (await Talk(url, api, stream).ask()).calls == WANTED
    for answer in ("<think>Easy.</think>Sunny.", "A thought ends in </think>", "<think> opens a thought."):
        provider.play(Say(answer), GOOD)
        assert (await Talk(url, api, stream).ask()).text == answer


@every_form
async def test_a_bare_call_after_prose_runs_only_if_the_model_confirms_it(url, provider, api, stream):
    for written in (BARE, json.dumps(json.loads(BARE), indent=2), "get_weather(city='Paris', days=3)"):
        said = Say(f"I will look it up.\n\n{written}\n")
        for again, calls in ((GOOD, WANTED), (said, WANTED), (Say("It was an example."), [])):
            provider.play(said, again)
            got = await Talk(url, api, stream).ask()
            assert (got.calls, len(provider.requests)) == (calls, 2)
            assert calls or got.text == said.text


@every_form
async def test_an_example_after_prose_is_not_asked_about(url, provider, api, stream):
    for text in (
        f"Like so:\n```json\n{BARE}\n```",
        f"Like so:\n```json\n{BARE}",
        f"Like so:\n    {BARE}",
        f"Like so:\n{BARE}\nShall I? (yes or no)",
        f"Either\n{BARE}\nor\n{BARE}",
        'The kettle:\n{"name": "Blue Kettle", "arguments": {}}',
    ):
        provider.play(Say(text))
        assert ((await Talk(url, api, stream).ask()).text, len(provider.requests)) == (text, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_content_as_a_list_of_parts_is_judged_by_its_text_and_its_thought(stream):
    def judged(*parts):
        steps = [*({"delta": {"content": [part]}} for part in parts), {"delta": {}, "finish_reason": "stop"}]
        whole = json.dumps(wire.chat_whole({"role": "assistant", "content": list(parts)}, "stop")).encode()
        sent = wire.chat_events(steps) if stream else [whole]
        return b"".join(sent), *exchange(TOOLS, sent, stream)

    def text(said):
        return {"type": "text", "text": said}

    def thought(said):
        return {"type": "thinking", "thinking": [text(said)]}

    leak = f"<tool_call>{BARE}</tool_call>"
    for parts in ([thought("Hm."), text(leak[:20]), text(leak[20:])], [thought(leak)]):
        _, got, step = judged(*parts)
        assert [call.name for call in step.verdicts[0].calls] == ["get_weather"]
        assert b'"thinking"' in got and got.count(b"<tool_call>") == (len(parts) == 1)
    assert chat_result(judged(text(f"On it.{leak}"))[1], stream)[0] == "On it."
    assert judged(thought("Hm."))[2].prompt.sample == 1
    sent, got, _ = judged(thought("Hm."), text("Sunny."))
    assert got == sent
