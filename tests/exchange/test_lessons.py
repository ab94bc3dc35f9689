"""What a refusal teaches binds only the requests that continue the refused one."""

import json

import pytest

from proxy.core.loop.commands import Lesson
from proxy.core.shortening.window import Window
from proxy.dialects.registry import CHAT, MESSAGES
from proxy.state.providers import Providers, provider_name
from tests.rig import wire
from tests.rig.servers import answering
from tests.rig.small_window import SmallWindow, report
from tests.rig.talk import DONE, FORMS, Talk, results_in

ROUNDS = [("search", {"q": str(n)}, report(n, 200)) for n in range(8)]
STRICT = wire.tool("book", seats="integer") | {"strict": True}
PROVIDER, TAUGHT = provider_name("http://a", "/v1/messages", "m", "key"), Lesson(Window(8000))


@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_an_overflow_is_paid_for_once_by_its_conversation_and_by_no_other(running, provider, api, stream):
    talk, server = Talk((await running()).url, api, stream).after(*ROUNDS), SmallWindow(provider, 8000)
    provider.play(server.saying(DONE))
    await talk.post()
    await talk.after(ROUNDS[0]).post()
    assert server.refusals == 1
    provider.play(DONE)
    await talk.another().after(*ROUNDS).post()
    await talk.post(tools=[])
    await talk.post(headers={"Authorization": "Bearer another"})
    assert [results_in(body)[0][1] for body in provider.bodies] == [ROUNDS[0][2]] * 3


async def test_each_deployment_has_its_own_window(running, provider, http):
    url, body = (await running()).url, {"messages": Talk("http://unused").after(*ROUNDS).history}
    provider.play(SmallWindow(provider, 8000).saying(DONE))
    assert (await http.post(f"{url}/openai/deployments/small/chat/completions", json=body)).status == 200
    provider.play(DONE)
    await http.post(f"{url}/openai/deployments/large/chat/completions", json=body)
    assert provider.bodies == [body]


@pytest.mark.parametrize("error", ["Bad Request", "Function calling is not supported with image inputs."])
async def test_a_passing_refusal_takes_nothing_from_other_conversations(running, provider, error):
    talk = Talk((await running()).url, tools=[STRICT])
    provider.play(answering(400, {"error": {"message": error}}), DONE)
    assert (await talk.post()).text == "Done."
    await talk.another().post()
    assert provider.bodies[-1]["tools"] == provider.bodies[0]["tools"] != provider.bodies[1].get("tools")


async def test_tools_go_into_the_prompt_only_if_nothing_is_lost(running, provider):
    talk, reference = Talk((await running()).url, "responses"), {"type": "item_reference", "id": "msg_1"}
    for options in ({"tools": [{"type": "function", **STRICT}, {"type": "web_search"}]}, {"input": [reference]}):
        provider.play(answering(400, {"error": {"message": "This model does not support tools"}}), DONE)
        assert (await talk.post(**options)).status == 400
    talk = Talk((await running({"upstream": {"tools": "prompt"}})).url, "responses")
    await talk.post(input=[*talk.history, reference])
    assert provider.bodies[-1]["input"][-1] == reference


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_tools_by_prompt_put_each_result_after_its_own_call(running, provider, api):
    talk = Talk((await running({"upstream": {"tools": "prompt"}})).url, api)
    provider.play(wire.Say(calls=[("search", '{"q": "Ada"}'), ("search", '{"q": "Bram"}')]), DONE)
    await talk.ask()
    talk.last.ids.reverse()
    await talk.answer("90000 euros", "5 euros")
    sent = provider.raw[-1].decode()
    assert sent.index("Bram") < sent.index("90000 euros") < sent.index("Ada") < sent.index("5 euros")


def lineage(*said, dialect=CHAT, **fields):
    messages = [{"role": "user", "content": one} for one in said]
    return dialect.read_request(json.dumps({"messages": messages} | fields).encode()).lineage()


def test_a_lesson_ends_ten_minutes_after_its_refusal_however_it_is_used():
    now = [0]
    providers = Providers(lambda: now[0])
    providers.note_lesson(PROVIDER, lineage("a"), TAUGHT, is_new=True)
    now[0] = 599
    providers.note_lesson(PROVIDER, lineage("a", "b"), Lesson(Window(8000, 3)), is_new=False)
    assert providers.lesson_for(PROVIDER, lineage("a", "b", "c")).lesson.window.bytes_per_token == 3
    now[0] = 600
    assert providers.lesson_for(PROVIDER, lineage("a", "b", "c")) is None


def test_a_request_continues_another_only_with_all_its_history_and_its_instructions():
    providers, block = Providers(), {"type": "text", "text": "a"}
    marked = [block | {"cache_control": {"type": "ephemeral"}}]
    providers.note_lesson(PROVIDER, lineage(marked, "b", dialect=MESSAGES), TAUGHT, is_new=True)
    assert providers.lesson_for(PROVIDER, lineage([block], "b", marked, dialect=MESSAGES))
    for said, fields in (([[block]], {}), ([[block], "bc"], {}), ([[block], "b"], {"system": "Be brief."})):
        assert providers.lesson_for(PROVIDER, lineage(*said, dialect=MESSAGES, **fields)) is None


def test_what_a_server_says_of_its_window_holds_for_a_minute():
    now = [0]
    providers = Providers(lambda: now[0])
    providers.note_served(PROVIDER, 4096)
    assert providers.known_of(PROVIDER)[1] == Window(4096, drops_silently=True, asked=True)
    now[0] = 60
    assert providers.known_of(PROVIDER)[1] == Window(drops_silently=True)  # so it is asked before the next prompt
