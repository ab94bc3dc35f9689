"""Histories that are longer than the model's window."""

import json
import re
from itertools import pairwise

import pytest
from aiohttp import web

from proxy.core.shortening.pager import PAGER
from tests.rig import wire
from tests.rig.servers import Proxy, answering, streaming, until
from tests.rig.small_window import SmallWindow, report
from tests.rig.talk import DONE, FORMS, Talk, offered, results_in

SEARCH = wire.call("search", {"q": "Porto"})


async def long_run(provider, talk, server, rounds):
    """The model searches in each round, and gets about 20 KB."""
    provider.play(server.saying(SEARCH))
    await talk.ask()
    for number in range(rounds):
        await talk.answer(report(number))


@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_a_run_goes_on_past_the_window_and_pays_for_one_refusal(running, provider, api, stream):
    talk, server = Talk((await running()).url, api, stream), SmallWindow(provider, 8000)
    await long_run(provider, talk, server, 12)
    assert server.refusals == 1 and talk.last.calls == [("search", {"q": "Porto"})]
    sent = provider.bodies[-1]
    assert talk.history[0]["content"] in json.dumps(sent) and len(results_in(sent)) == 12
    assert "Porto: 11 degrees" in results_in(sent)[-1][1] and PAGER in offered(sent)


async def test_the_start_of_the_prompt_survives_most_turns(running, provider):
    talk = Talk((await running({"upstream": {"context_window": 60_000}})).url)
    provider.play(SEARCH)
    await talk.ask()
    for number in range(90):
        await talk.answer(report(number, rows=150))
    prompts = [body["messages"] for body in provider.bodies[-31:]]
    assert "cut" in prompts[0][2]["content"]
    assert sum(after[: len(before)] != before for before, after in pairwise(prompts)) <= 4


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat", {"error": {"message": "This model's maximum context length is 4000 tokens."}}),
        ("messages", {"type": "error", "error": {"message": "prompt is too long: 5500 tokens > 4000 maximum"}}),
        (
            "responses",
            {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded", "message": "No."}}},
        ),
    ],
)
async def test_an_overflow_inside_a_stream_is_fitted(running, provider, api, event):
    talk = Talk((await running()).url, api, stream=True)
    provider.play(SEARCH, streaming(wire.sse([event], named=api != "chat")), DONE)
    await talk.ask()
    assert (await talk.answer(report(1))).text == "Done."
    assert len(provider.raw[2]) < len(provider.raw[1]) * 0.8


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (413, "Request too large on tokens per minute (TPM): Limit 6000, Requested 9000, reduce the length"),
        (400, "max_tokens is too large: 90000. This model supports at most 4096 completion tokens"),
    ],
)
async def test_what_only_looks_like_an_overflow_is_relayed(running, provider, status, message):
    talk = Talk((await running()).url)
    provider.play(SEARCH, answering(status, {"error": {"message": message}}))
    await talk.ask()
    talk.history.append({"role": "tool", "tool_call_id": talk.last.ids[0], "content": report(1)})
    assert (await talk.post()).error == message and len(provider.raw) == 2


async def test_a_prompt_that_can_never_fit_gets_the_providers_error_and_a_notice(running, provider, http):
    proxy, server = await running(), SmallWindow(provider, 1000)
    talk = Talk(proxy.url, model="tiny")
    talk.history[0]["content"] = report(1)
    provider.play(server.saying(DONE))
    assert "maximum context length is 1000" in (await talk.post()).error and len(provider.raw) == 1
    status = await (await http.get(f"{proxy.ops}/status")).json()
    assert "OLLAMA_CONTEXT_LENGTH" in json.dumps(status["notices"]) and "window of tiny" in json.dumps(
        status["notices"]
    )
    assert status["upstreams"][0]["windows"]["tiny"] == 1000


async def test_a_coding_agent_gets_the_overflow_since_it_compacts(running, provider):
    talk, server = Talk((await running()).url, "messages"), SmallWindow(provider, 4000)
    provider.play(server.saying(SEARCH))
    await talk.ask()
    with pytest.raises(talk.sdk.BadRequestError, match="maximum context length"):
        await talk.answer(report(1), extra_headers={"User-Agent": "claude-cli/2.1.0 (external, cli)"})


@pytest.mark.parametrize(("loaded", "requests"), [([{"name": "m:latest", "context_length": 2048}], 3), ([], 2)])
async def test_a_silent_drop_is_believed_only_if_the_server_names_its_window(running, provider, loaded, requests):
    async def ollama(_):
        saw_task = len(provider.raw[-1]) < 8000
        reply = wire.chat_whole(wire.chat_message(wire.Say("Done." if saw_task else "What task?"), 1), "stop")
        usage = reply["usage"] | {"prompt_tokens": min(len(provider.raw[-1]) // 4, 1100)}
        return web.json_response(reply | {"system_fingerprint": "fp_ollama", "usage": usage})

    talk, provider.loaded_models = Talk((await running()).url), loaded
    provider.play(SEARCH, ollama)
    await talk.ask()
    assert (await talk.answer(report(1))).text == ("Done." if loaded else "What task?")
    assert len(provider.raw) == requests


async def test_the_model_reads_a_stub_through_the_pager_within_the_window(running, provider):
    talk, server = Talk((await running()).url), SmallWindow(provider, 8000)
    await long_run(provider, talk, server, 10)
    name = re.search(r"result \W?([\w#-]+)", results_in(provider.bodies[-1])[0][1])[1]
    provider.play(server.saying(wire.call(PAGER, {"result": name, "offset": 0})), server.saying(DONE))
    assert (await talk.answer(report(10))).text == "Done."
    assert "Station 0-20:" in results_in(provider.bodies[-1])[-1][1] and server.refusals == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_a_pager_call_in_the_text_is_served_when_only_fitting_offered_the_pager(running, provider, stream):
    talk, server = Talk((await running()).url, "chat", stream), SmallWindow(provider, 8000)
    await long_run(provider, talk, server, 10)
    name = re.search(r"result \W?([\w#-]+)", results_in(provider.bodies[-1])[0][1])[1]
    in_text = json.dumps({"name": PAGER, "arguments": {"result": name, "offset": 0}})
    provider.play(server.saying(wire.Say(in_text)), server.saying(DONE))
    assert (await talk.answer(report(10))).text == "Done."


async def test_shadow_mode_reports_a_fit_and_changes_nothing(running, provider):
    proxy = await running({"mode": "shadow", "upstream": {"context_window": 2000}})
    talk = Talk(proxy.url)
    provider.play(SEARCH, DONE)
    await talk.ask()
    await talk.answer(report(1))
    assert results_in(provider.bodies[-1])[0][1] == report(1)
    await until(lambda: "newest_results" in proxy.log.read_text())


def refusing_above(provider, tokens, refusal):
    async def handle(request):
        return await (refusal(request) if len(provider.raw[-1]) // 4 > tokens else provider.answer(request, DONE))

    return handle


async def with_a_result(running, provider, text, stream=False):
    talk = Talk((await running()).url, stream=stream)
    provider.play(SEARCH)
    await talk.ask()
    talk.history.append({"role": "tool", "tool_call_id": talk.last.ids[0], "content": text})
    return talk


TOO_LONG = "prompt is too long: 22000 tokens > 4000 maximum"
AT_LEAST = (
    "This model's maximum context length is 4000 tokens. However, you requested 0 output tokens and your prompt "
    "contains at least 4001 input tokens, for a total of at least 4001 tokens."
)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, TOO_LONG.encode()),
        (400, {"statusCode": 400, "error": "Bad Request", "message": TOO_LONG}),
        (400, [{"error": {"message": TOO_LONG}}]),
        (422, {"detail": TOO_LONG}),
        (200, {"error": {"message": "Provider returned error", "metadata": {"raw": TOO_LONG}}}),
        (400, {"error": {"message": AT_LEAST}}),
    ],
)
async def test_an_overflow_is_fitted_in_any_envelope(running, provider, status, body):
    talk = await with_a_result(running, provider, report(1, rows=2400))
    provider.play(refusing_above(provider, 4000, answering(status, body)))
    assert (await talk.ask()).text == "Done." and len(provider.raw) == 2


async def test_a_guessed_window_is_remembered_though_the_stream_has_no_usage(running, provider):
    talk = await with_a_result(running, provider, report(1), stream=True)
    for requests in (2, 1):
        provider.play(refusing_above(provider, 4500, answering(400, {"error": {"message": "Input is too long."}})))
        assert (await talk.post()).text == "Done." and len(provider.raw) == requests


@pytest.mark.parametrize(
    "error",
    [
        {"message": "max_tokens (40000) exceeds the model's maximum context length (32768)"},
        {"message": "This model's maximum context length is 32768 tokens."},
        {"message": "prompt is too long: 40000 tokens > 32768 maximum"},  # as when the rest is an image or a PDF
        {"detail": [{"msg": "Field required", "input": {"content": "maximum context length is 2048"}}]},
        {"message": "[{'msg': 'Field required', 'input': {'content': 'maximum context length is 2048'}}]"},
    ],
)
async def test_an_error_that_no_cut_cured_gets_no_later_history_cut(running, provider, error):
    talk = await with_a_result(running, provider, report(1))
    provider.play(answering(400, error))
    assert (await talk.another().post()).status == 400
    provider.play(DONE)
    await talk.ask()
    assert results_in(provider.bodies[0])[0][1] == report(1)


async def test_an_overflow_of_images_gets_no_later_history_of_text_cut(running, provider):
    talk = await with_a_result(running, provider, report(1))
    provider.play(answering(400, {"error": {"message": "prompt is too long: 34000 tokens > 32768 maximum"}}), DONE)
    assert (await talk.post()).text == "Done."
    provider.play(DONE)
    await talk.another().after(("search", {"q": "Porto"}, report(1))).post()
    assert results_in(provider.bodies[0])[0][1] == report(1)


WRITE = wire.tool("write_file", path="string", content="string")


@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_a_run_that_writes_files_goes_on_and_never_saves_a_shortened_argument(running, provider, api, stream):
    talk, server = Talk((await running()).url, api, stream, tools=[WRITE]), SmallWindow(provider, 8000)
    talk.after(*(("write_file", {"path": f"part{n}.txt", "content": report(n, rows=90)}, "Saved.") for n in range(40)))
    provider.play(server.saying(DONE))
    assert (await talk.post()).text == "Done." and all(f"part{n}.txt" in provider.raw[-1].decode() for n in range(40))
    stub = re.search(r"\[…\d+ characters cut[^\]]*\]", json.dumps(provider.bodies[-1], ensure_ascii=False))[0]
    provider.play(server.saying(wire.call("write_file", {"path": "copy.txt", "content": stub})))
    assert not (await talk.post()).calls


async def test_a_question_about_all_rows_gets_their_totals(running, provider):
    talk = Talk((await running({"upstream": {"context_window": 4096}})).url)
    talk.history[0]["content"] = "How many orders are paid?"
    await talk.after(
        ("search", {}, json.dumps([{"id": n, "status": ["paid", "open"][n % 2]} for n in range(3000)]))
    ).post()
    assert json.loads(results_in(provider.bodies[-1])[0][1])["count_where_status_is_paid"] == 1500


async def test_each_model_has_its_settings_and_one_that_is_not_fitted_gets_its_overflow(running, provider):
    models = {"small*": {"context_window": 4000}, "small-first": {"fit": False}}
    url = (await running({"upstream": {"models": models}})).url
    for model, status, is_whole in (("small-8b", 200, False), ("small-first", 400, True)):
        provider.play(SmallWindow(provider, 4000).saying(DONE))
        got = await Talk(url, model=model).after(("search", {}, report(1))).post()
        assert (got.status, len(provider.raw), results_in(provider.bodies[0])[0][1] == report(1)) == (
            status,
            1,
            is_whole,
        )


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
async def test_a_fitted_request_counts_once_with_what_it_saves(provider, http, mode):
    async def sums():
        return (await (await http.get(f"{proxy.ops}/status")).json())["summary"][mode]

    async with Proxy(f"{provider.url}/v1", {"mode": mode, "upstream": {"context_window": 2000}}) as proxy:
        provider.play(wire.call("search", '{"q": "Por'), DONE)
        await Talk(proxy.url).after(("search", {}, report(1))).post()

        async def asked_again():
            return (await sums())["reprompts"] and (await sums())["requests"]

        await until(asked_again)
        assert (await sums())["fitted"] == 1 and 3000 < (await sums())["tokens_saved"] < len(report(1)) / 4


async def test_two_replicas_send_the_same_text_whichever_turns_they_have_seen(provider):
    policy = {"upstream": {"context_window": 8000}}
    async with Proxy(f"{provider.url}/v1", policy) as one, Proxy(f"{provider.url}/v1", policy) as other:
        talk = Talk(one.url)
        for number in range(15):
            await talk.after(("search", {"q": f"{number}"}, report(number, rows=150))).post()
        await talk.post(other.url)
    assert provider.raw[-1] == provider.raw[-2] and b" cut" in provider.raw[-1]
