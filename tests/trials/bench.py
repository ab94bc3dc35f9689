"""CPU beside a bare relay, how cost grows, added latency, the cost of Redis, start-up time, and a page's CPU."""

import itertools
import json
import statistics
import sys
import time

import aiohttp

from proxy.core.shortening.pager import WholeResult, read_page
from tests.rig import wire
from tests.rig.servers import Provider, Proxy, Redis, answering, streaming
from tests.rig.talk import GOOD, SLOPPY
from tests.trials import CHAT, cpu_seconds, finish, in_parallel, megabytes, request

TAG, NUMBERS = b"@tag@", itertools.count()


def whole(say):
    return answering(200, json.dumps(wire.chat_whole(wire.chat_message(say, 1), "tool_calls")).encode())


def sized(characters):
    return whole(wire.call("get_weather", repr({"city": "line\n" * (characters // 5), "days": "3"})))


TALKATIVE = wire.chat_message(wire.Say("A few plain words. " * 70, GOOD.calls), 1)
WORKLOADS = {
    "small": ({}, whole(GOOD), 1000),
    "repair": ({}, whole(SLOPPY), 1000),
    "200 KB history": ({"turns": 52, "tools": 30}, whole(GOOD), 400),
    "200 KB, edited": ({"turns": 52, "tools": 30, "loops": True}, whole(GOOD), 200),
    "stream": ({"stream": True}, streaming(wire.chat_events(wire.chat_steps(TALKATIVE, "tool_calls")), 0.002), 32),
}
GROWTH = {
    "history": lambda n: ({"turns": 50 * n}, whole(GOOD)),
    "tools": lambda n: ({"tools": 30 * n}, whole(GOOD)),
    "arguments": lambda n: ({}, sized(20_000 * n)),
}
PAGE_BYTES, MAX_PAGE_RATIO = 10_000_000, 3
PAGED = {  # a row of the result, the fact at its end, and what it lacks
    "ASCII": ("Order {} is packed and waits in Lisbon\n", "Order 7 left Porto", "order 7 left Madrid"),
    "accents": ("Order {} is packed and waits in Évora\n", "Order 7 left Setúbal", "order 7 left Málaga"),
    "emoji": ('"Order {} is packed and waits 📦\\n",', "Order 7 left Setúbal", 'order 7 left "Málaga"'),
    "Cyrillic": ("Заказ {} упакован и ждёт в Москве\n", "Заказ 7 покинул Тверь", "заказ 7 покинул Казань"),
}


def messages_request(tag):
    chat = json.loads(request())
    use = {"type": "tool_use", "id": f"toolu_{tag}", "name": "get_weather", "input": {"city": "Rome", "days": 1}}
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": chat["messages"][-1]["content"]}
    turns = [chat["messages"][0], {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    tools = [wire.messages_tool(one["function"]) for one in chat["tools"]]
    return json.dumps({"max_tokens": 100, "messages": turns, "tools": tools}).encode()


class Bench:
    def __init__(self, provider, http):
        self.provider, self.http = provider, http

    async def send(self, url, body, path=CHAT):
        async with self.http.post(url + path, data=body.replace(TAG, b"_%d" % next(NUMBERS))) as reply:
            assert reply.status == 200 and b"get_weather" in await reply.read()

    async def cpu(self, proxy, shape, answer, count, resent=True):
        """Microseconds for each request, with 16 callers."""
        self.provider.play(answer)
        body = request(tag=TAG.decode(), **shape)
        body = body if resent else body.replace(b"Dry,", TAG).replace(b"Rome", TAG).replace(b"field_7", b"field" + TAG)
        before = cpu_seconds(proxy.process)
        await in_parallel(16, range(count), lambda _: self.send(proxy.url, body))
        return (cpu_seconds(proxy.process) - before) / count * 1e6

    async def conversation_cpu(self, proxy, number):
        """Seconds for all 200 turns of a conversation whose results the proxy has not seen before."""
        self.provider.play(whole(GOOD))
        before = cpu_seconds(proxy.process)
        for turns in range(1, 201):
            await self.send(proxy.url, request(turns).replace(b"Day ", b"Day %d." % number))
        return cpu_seconds(proxy.process) - before

    async def messages_cpu(self, proxy, count):
        """As the small workload, in the other API."""
        self.provider.play(answering(200, json.dumps(wire.messages_whole(GOOD)).encode()))
        body, before = messages_request(TAG.decode()), cpu_seconds(proxy.process)
        await in_parallel(16, range(count), lambda _: self.send(proxy.url, body, "/v1/messages"))
        return (cpu_seconds(proxy.process) - before) / count * 1e6

    async def latencies(self, urls):
        """The p50 and p99 of each, in milliseconds, with one caller who takes them in turn."""
        self.provider.play(whole(GOOD))
        body, times = request(tag=TAG.decode()), {url: [] for url in urls}
        for url in urls * 2000:
            began = time.perf_counter()
            await self.send(url, body)
            times[url].append((time.perf_counter() - began) * 1000)
        return [(cuts[49], cuts[98]) for cuts in (statistics.quantiles(one, n=100) for one in times.values())]


def ratio(rounds):
    """Taken within each round, since a shared machine's speed drifts between rounds."""
    return statistics.median(each[1] / each[0] for each in rounds)


def cpu_milliseconds(work, *arguments):
    began = time.process_time()
    work(*arguments)
    return (time.process_time() - began) * 1000


def page_costs():
    """The CPU for one page, beside that of a plain search that ignores case. Each has to read the whole result."""
    faults = []
    for name, (row, fact, absent) in PAGED.items():
        rows = "".join(map(row.format, range(300_000))).encode()
        text = rows[:PAGE_BYTES].decode(errors="ignore") + fact
        asks = {"offset": {"offset": len(text) // 2}, "match": {"find": fact.upper()}, "no match": {"find": absent}}
        for (ask, arguments), start in zip(asks.items(), ("[Characters", "[Match", "No match"), strict=True):
            rounds = [
                (cpu_milliseconds(plain_search, text, absent), cpu_milliseconds(page, text, arguments, start))
                for _ in range(9)
            ]
            cost = statistics.median(each[1] for each in rounds)
            print(f"a page from 10 MB, {name}, {ask}: {cost:.2f} ms, {ratio(rounds):.2f}x a plain search")
            if ratio(rounds) > MAX_PAGE_RATIO:
                faults.append(f"a page ({name}, {ask}) costs over {MAX_PAGE_RATIO}x a plain search")
    return faults


def plain_search(text, wanted):
    return text.casefold().find(wanted.casefold())


def page(text, arguments, start):
    assert read_page({"one": WholeResult(text, 50_000)}, {"result": "one"} | arguments).startswith(start)


async def main():
    faults = page_costs()
    async with Provider() as provider, aiohttp.ClientSession() as http, Redis() as redis:
        bench, upstream = Bench(provider, http), f"{provider.url}/v1"
        bare = Proxy(upstream)
        bare.command = [sys.executable, "tests/trials/bare_relay.py", str(bare.port), provider.url]
        began = time.perf_counter()
        async with Proxy(upstream) as proxy:
            print(f"ready in {time.perf_counter() - began:.2f} s")
            async with bare, Proxy(upstream, {"store": redis.url}) as shared:
                for name, workload in WORKLOADS.items():
                    rounds = [[await bench.cpu(side, *workload) for side in (bare, proxy, shared)] for _ in range(10)]
                    floor, own, with_redis = map(statistics.median, zip(*rounds[1:], strict=True))
                    print(
                        f"{name:15} bare {floor:6.0f} µs, toolmend {own:6.0f} µs ({ratio(rounds[1:]):.2f}x), "
                        f"with Redis {with_redis:6.0f} µs"
                    )
                print(
                    "memory: bare {:.0f} MB, toolmend {:.0f} MB, with Redis {:.0f} MB".format(
                        *(megabytes(one.process) for one in (bare, proxy, shared))
                    )
                )
                direct, *through = await bench.latencies([provider.url, proxy.url, shared.url])
                for name, (p50, p99) in zip(("SQLite", "Redis"), through, strict=True):
                    print(f"added latency with {name}: p50 {p50 - direct[0]:.2f} ms, p99 {p99 - direct[1]:.2f} ms")
            rounds = [
                [await bench.cpu(proxy, *WORKLOADS["small"]), await bench.messages_cpu(proxy, 1000)] for _ in range(10)
            ]
            print(f"small, in Messages: {ratio(rounds[1:]):.2f}x the CPU of Chat Completions")
            faults += ["Messages costs over a fifth more than Chat Completions"] * (ratio(rounds[1:]) > 1.2)
            async with Proxy(upstream, {"upstream": {"context_window": 32_000}}) as fitting:
                rounds = [[await bench.conversation_cpu(side, n) for side in (proxy, fitting)] for n in range(6)]
                assert len(provider.raw[-1]) < 200_000
            print(f"200 turns, fitted to 32,000 tokens: {ratio(rounds[1:]):.2f}x the CPU of sending them whole")
            faults += ["fitting costs over three times as much"] * (ratio(rounds[1:]) > 3)
            for name, workload in GROWTH.items():
                rounds = [
                    [await bench.cpu(proxy, *workload(n), 320 // n, resent=False) for n in (1, 10)] for _ in range(9)
                ]
                one, ten = map(statistics.median, zip(*rounds, strict=True))
                print(f"ten times the {name}, none of it seen before: {one:.0f} to {ten:.0f} µs, {ratio(rounds):.1f}x")
                faults += [f"cost grows too fast with the {name}"] * (ratio(rounds) > 12)
    return faults


if __name__ == "__main__":
    finish(main())
