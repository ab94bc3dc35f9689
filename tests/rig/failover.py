"""Real Redis servers whose primary can change: behind one address, under Sentinels, and as a Cluster."""

import asyncio
import contextlib
from pathlib import Path

import redis as client

from tests.rig.servers import Redis, free_port, until

QUICK_SYNC = ("--repl-diskless-sync-delay", "0")


def command(server, *words, password=None):
    with client.Redis("127.0.0.1", server.port, password=password, protocol=2) as raw:
        return raw.execute_command(*words)


async def in_step(replica, password=None):
    await until(lambda: command(replica, "INFO", password=password).get("master_link_status") == "up", 30)


class Switched(contextlib.AsyncExitStack):
    """A primary and a replica behind one address. As with DNS or a Service, only new connections follow a switch."""

    async def __aenter__(self):
        self.primary = await self.enter_async_context(Redis(*QUICK_SYNC))
        following = "--replicaof", "127.0.0.1", str(self.primary.port)
        self.replica = await self.enter_async_context(Redis(*QUICK_SYNC, *following))
        await in_step(self.replica)
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.callback(server.close)
        self.url = f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return self

    async def fail_over(self):
        """Redis's FAILOVER lets the replica catch up, and then swaps the roles."""
        await in_step(self.replica)
        command(self.primary, "FAILOVER")
        await until(lambda: command(self.replica, "INFO")["role"] == "master")
        self.primary, self.replica = self.replica, self.primary

    async def _relay(self, reader, writer, is_lost=lambda: False):
        async def pipe(source, sink):
            with contextlib.closing(sink), contextlib.suppress(ConnectionError):
                while (data := await source.read(65536)) and not sink.is_closing():
                    sink.write(b"" if is_lost() else data)

        try:
            far_reader, far = await asyncio.open_connection("127.0.0.1", self.primary.port)
        except ConnectionError:
            writer.close()
            return
        await asyncio.gather(pipe(reader, far), pipe(far_reader, writer))


class Lagging(Switched):
    """The primary crashes while its replica lags, and the replica takes over without what it has not received."""

    async def __aenter__(self):
        await super().__aenter__()
        self._cut_off = False
        link = await asyncio.start_server(lambda *near: self._relay(*near, lambda: self._cut_off), "127.0.0.1", 0)
        self.callback(link.close)
        self._following = "127.0.0.1", str(link.sockets[0].getsockname()[1])
        command(self.replica, "REPLICAOF", *self._following)
        await in_step(self.replica)
        return self

    async def fail_over(self):
        await in_step(self.replica)
        await until(lambda: command(self.primary, "INFO").get("slave0", {}).get("state") == "online")
        self._cut_off = True
        await asyncio.sleep(0.5)
        self.primary.process.kill()
        command(self.replica, "REPLICAOF", "NO", "ONE")
        self.primary, self._cut_off = self.replica, False
        self.replica = await self.enter_async_context(Redis(*QUICK_SYNC, "--replicaof", *self._following))


class LaggingOfTwo(Lagging):
    """A second replica keeps up, and can't be promoted."""

    async def __aenter__(self):
        await super().__aenter__()
        self._other = await self.enter_async_context(Redis(*QUICK_SYNC, "--replica-priority", "0"))
        await self._follow()
        return self

    async def fail_over(self):
        await until(lambda: str(command(self.primary, "INFO", "replication")).count("'online'") == 2)
        await super().fail_over()
        await self._follow()

    async def _follow(self):
        command(self._other, "REPLICAOF", "127.0.0.1", self.primary.port)
        await in_step(self._other)


class Watched(contextlib.AsyncExitStack):
    """A primary, a replica and a Sentinel, with passwords. The URL also names a Sentinel that is gone."""

    async def __aenter__(self):
        locked = *QUICK_SYNC, "--requirepass", "secret", "--masterauth", "secret"
        self.primary = await self.enter_async_context(Redis(*locked))
        replica = self.replica = await self.enter_async_context(
            Redis(*locked, "--replicaof", "127.0.0.1", str(self.primary.port))
        )
        await in_step(replica, "secret")
        sentinel = Redis()
        config = Path(sentinel.folder.name, "sentinel.conf")
        config.write_text(
            f"requirepass s@fe\nsentinel monitor main 127.0.0.1 {self.primary.port} 1\nsentinel auth-pass main secret\n"
            "sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000\n"
        )
        sentinel.options = config, "--sentinel"
        await self.enter_async_context(sentinel)
        await until(lambda: command(sentinel, "SENTINEL", "REPLICAS", "main", password="s@fe"))
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
        self.url = f"redis+sentinel://:secret@{hosts}/main/1?sentinel_password=s%40fe"
        return self

    async def fail_over(self):
        command(self.primary, "WAIT", 1, 1000, password="secret")
        self.primary.process.kill()


class Clustered(contextlib.AsyncExitStack):
    """Three primaries. The URL names only the first, which alone has a replica."""

    async def __aenter__(self):
        nodes, buses = [], [str(free_port()) for _ in range(4)]
        for bus in buses:
            options = "--cluster-enabled", "yes", "--cluster-node-timeout", "1500", "--cluster-port", bus
            nodes.append(await self.enter_async_context(Redis(*QUICK_SYNC, *options)))
        self.primary, replica = nodes[0], nodes[3]
        self.replica = replica
        for epoch, slots in enumerate([(0, 5460), (5461, 10922), (10923, 16383)]):
            command(nodes[epoch], "CLUSTER", "SET-CONFIG-EPOCH", epoch + 1)
            command(nodes[epoch], "CLUSTER", "ADDSLOTSRANGE", *slots)
        for node in nodes[1:]:
            command(node, "CLUSTER", "MEET", "127.0.0.1", self.primary.port, buses[0])
        await until(lambda: all(b"cluster_state:ok" in command(node, "CLUSTER", "INFO") for node in nodes), 30)
        command(replica, "CLUSTER", "REPLICATE", command(self.primary, "CLUSTER", "MYID"))
        await in_step(replica)
        await until(lambda: all(b"slave" in command(node, "CLUSTER", "NODES") for node in nodes), 30)
        self.url = f"redis+cluster://127.0.0.1:{self.primary.port}"
        return self

    async def fail_over(self):
        command(self.primary, "WAIT", 1, 1000)
        self.primary.process.kill()
