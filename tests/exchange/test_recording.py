import gzip
import json
import resource
import shutil

import pytest

from proxy.app.cli import main
from proxy.exchange.recording import capture
from proxy.exchange.recording.folder import Folder
from proxy.exchange.recording.redaction import Redactor
from tests.rig import ROOT, wire
from tests.rig.offline import payloads
from tests.rig.servers import Proxy, answering, until
from tests.rig.talk import CUT_OFF, DONE, DOWN, FORMS, GOOD, PARIS, SLOPPY, WEATHER, Talk

REQUEST = {"messages": [{"role": "user", "content": "Hi"}], "tools": [{"type": "function", "function": WEATHER}]}
MINE = b'{"toolmend_recording": 1}'


@pytest.fixture(scope="module")
async def _recording(_provider, tmp_path_factory):
    folder, policy = tmp_path_factory.mktemp("record") / "new", {"tools": {"search": {"effect": "read"}}}
    async with Proxy(f"{_provider.url}/v1?key=hush-of-upstream", policy, "--record", folder) as proxy:
        proxy.recordings = folder
        yield proxy


@pytest.fixture
def proxy(_recording):
    shutil.rmtree(_recording.recordings, ignore_errors=True)
    return _recording


async def only_recording(proxy):
    """They are written in order, so one of an earlier exchange would be there too."""
    await until(lambda: any(one.read_bytes().endswith(b"\n}") for one in proxy.recordings.glob("*")))
    (path,) = proxy.recordings.iterdir()
    return path


def explained(path, capsys):
    assert main(["explain", str(path)]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_only_a_changed_exchange_is_kept_with_all_its_attempts(proxy, provider, capsys, api, stream):
    talk = Talk(proxy.url, api, stream)
    for unchanged in (GOOD, DONE):
        provider.play(unchanged)
        await talk.another().ask()
    provider.play(wire.call("get_weather", PARIS | {"days": "many"}), GOOD)
    await talk.ask()
    path = await only_recording(proxy)
    attempts = json.loads(path.read_text())["attempts"]
    assert [one["request"]["body"].encode() for one in attempts] == provider.raw
    assert [one["reply"]["body"].encode() for one in attempts] == provider.sent
    assert talk.key not in path.read_text() and "hush" not in path.read_text()
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    lines = explained(path, capsys).splitlines()
    gone, come = (line for line in lines if line[2:].startswith("call: "))
    assert gone[0] == "-" and "many" in gone and come[0] == "+" and "3" in come
    assert "+++ request 2 to the provider" in lines and len(lines) < 60


async def test_a_replay_is_kept_though_the_model_was_not_asked(proxy, provider, capsys):
    talk = Talk(proxy.url)
    provider.play(wire.call("search", {"q": "x"}))
    await talk.ask()
    await talk.answer(DOWN)
    assert "+ call: search" in explained(await only_recording(proxy), capsys)


async def test_compression_and_a_relayed_error_are_no_change(proxy, provider, http):
    provider.play(GOOD, answering(401, {"error": {"message": "No."}}), SLOPPY)
    for _ in range(3):
        body, headers = gzip.compress(json.dumps(REQUEST).encode()), {"Content-Encoding": "gzip"}
        async with http.post(f"{proxy.url}/v1/chat/completions", data=body, headers=headers) as response:
            got = await response.text()
    recording = json.loads((await only_recording(proxy)).read_text())
    assert (json.loads(recording["request"]["body"]), recording["reply"]["body"]) == (REQUEST, got)


async def test_no_credential_is_kept_even_where_the_provider_quotes_it(proxy, provider, http):
    server = {"type": "mcp", "server_label": "s", "server_url": "https://mcp.test/hush-in-path?k=hush-in-url"}
    server |= {"authorization": "hush-of-server", "headers": {"X-Own": "hush"}}
    request = {"input": "Hi", "tools": [{"type": "function"} | WEATHER], "extra": [server]}
    quoted = "hush-in-header, hush-in-query, hush-of-server and hush-of-upstream are wrong"
    provider.play(CUT_OFF, answering(401, {"error": {"message": quoted}}, **{"Set-Cookie": "a=hush"}))
    headers = {"Authorization": "Bearer hush-in-header", "X-Own": "hush"}
    async with http.post(f"{proxy.url}/v1/responses?key=hush-in-query", json=request, headers=headers):
        text = (await only_recording(proxy)).read_text()
    assert "hush" not in text and "are wrong" in text and "mcp.test" in text


@pytest.mark.parametrize(
    "held",
    [
        {"token": "hush"},
        {"data_sources": [{"authentication": {"type": "api_key", "key": "hush"}}]},
        {"content": '{"user": {"api_key": "hush", "pin_password": 9090}}'},
        {"content": json.dumps({"body": json.dumps({"accessToken": "hush"})})},
        {"content": "Logged in. {'token': 'hush'} at /next?api_key=hush\nPASSWORD=hush"},
        {"content": "Authorization: Token hush\nCookie: a=b; session=hush\napi_key: str = 'hush'\npassword=ab,hush"},
        {"api_keys": ["hush"], "env": [{"name": "DB_PASSWORD", "value": "hush"}], "properties": {"password": "hush"}},
        {"arguments": '{"authentication": {"key": "hush"}'},
        {"arguments": "{'password': 'hush&hush;hush hush',}"},
        {"arguments": '{"password": "hush, \\"hush'},
        {"content": "<function=login><parameter=password>\nhush\n</parameter>"},
    ],
)
def test_a_credential_is_found_wherever_its_key_stands(held):
    kept = Redactor().body(json.dumps(held))
    assert "hush" not in kept and "9090" not in kept and json.loads(kept).keys() == held.keys()


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_credential_is_found_across_a_streams_events(api):
    say = wire.call("login", {"user": "ada", "password": "Q7&Q7;Q7Q7Q7Q7Q7", "city": "Rome"})
    events = {
        "chat": wire.chat_events(wire.chat_steps(wire.chat_message(say, 1), "tool_calls")),
        "responses": wire.response_events(wire.response(say)),
        "messages": wire.messages_events(say),
    }[api]
    kept = Redactor().body(b"".join(events).decode())
    assert "Q7" not in kept and len(payloads(kept.encode())) == len(payloads(b"".join(events)))


def test_a_secret_that_is_also_a_word_of_the_json_leaves_it_readable():
    redactor, body = Redactor(), '{"type": "function", "function": {}, "created": 1767225600}'
    redactor.body('{"token": "function", "next_token": 1767225600}')
    assert redactor.without_known(body) == body


def test_events_are_redacted_and_schemas_are_not():
    event = 'event: a\r\ndata: {"mcp_servers": [{"url": "https://a/hush", "authorization_token": "hush"}]}\r\n\r\n'
    assert "hush" not in Redactor().body(event)
    harmless = (
        '{"max_tokens": 5,  "properties": {"password": {"type": "string"}}, "logprobs": [{"token": "a", "logprob": 0}]}'
    )
    assert Redactor().body(harmless) == harmless


async def test_a_large_body_is_left_out_and_control_characters_are_shown_as_escapes(proxy, provider, capsys):
    talk = Talk(proxy.url)
    talk.history[0]["content"] = "x" * capture.MAX_BODY
    provider.play(wire.call("get_weather", "{'city': '\x9b2J\u202e', 'days': 3}"))
    await talk.ask()
    path = await only_recording(proxy)
    out = explained(path, capsys)
    assert path.stat().st_size < 20_000 and "\\x9b2J\\u202e" in out and out.replace("\n", "").isprintable()


async def test_a_folder_that_cannot_be_written_fails_no_request(proxy, provider):
    proxy.recordings.write_text("in the way")
    provider.play(SLOPPY)
    for _ in range(2):
        assert (await Talk(proxy.url).ask()).calls == [("get_weather", PARIS)]
    await until(lambda: "recordings are being dropped" in proxy.log.read_text())
    proxy.recordings.unlink()


def test_a_write_that_runs_out_of_room_leaves_no_half_file(tmp_path):
    folder, limits = Folder(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            folder.add(MINE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_the_oldest_recordings_go_and_no_other_file(tmp_path):
    others = {"notes.json": MINE, "toolmend-20200101T000000.000000Z-00000000.json": b"mine"}
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    for number in range(4):  # each time as after a restart
        Folder(tmp_path, max_bytes=60).add(MINE + b"%d" % number)
    assert {one.read_bytes() for one in tmp_path.iterdir()} == {*others.values(), MINE + b"2", MINE + b"3"}


def test_version_1_opens_and_a_newer_or_damaged_file_is_refused(tmp_path, capsys):
    stored = ROOT / "tests/cases/recording-v1.json"
    assert "- call: get_weather {'city': 'Paris', 'days': '3',}" in explained(stored, capsys)
    for content, cause in ((MINE.replace(b"1", b"2"), "newer"), (MINE, "time"), (stored.read_bytes()[:99], "cannot")):
        (tmp_path / "file").write_bytes(content)
        assert main(["explain", str(tmp_path / "file")]) == 2 and cause in capsys.readouterr().err
