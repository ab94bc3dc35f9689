"""redis-py's client for each kind of URL. None has a timeout or a retry of its own: the store decides those."""

import logging
import random
from contextlib import AsyncExitStack
from typing import Any

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from proxy.core.policy.redis_url import read_redis_url

logging.getLogger("redis").setLevel(logging.CRITICAL)  # the store reports an outage once, in the log's own format


class RedisClients:
    """Holds one client at a time. A new one finds the primary anew, by DNS, the Sentinels or the Cluster's nodes."""

    def __init__(self, url: str, connections: int) -> None:
        self._url, self._connections = read_redis_url(url), connections
        self._learned: list[tuple[str, int]] = []  # a Cluster's nodes, in case those of the URL are gone
        self._open = AsyncExitStack()
        self._nodes: dict[str, Redis] = {}
        self.current: Any = self._client()

    async def renew(self) -> None:
        if isinstance(self.current, RedisCluster):
            self._learned = [(node.host, int(node.port)) for node in self.current.get_nodes()] or self._learned
        old = self._open.pop_all()
        self.current, self._nodes = self._client(), {}
        await old.aclose()

    async def primary_of(self, key: str) -> Any:
        """A client of the one server that takes this key's writes, for commands that name no key."""
        if not isinstance(self.current, RedisCluster):
            return self.current
        node = (await self.current.initialize()).get_node_from_key(key)
        assert node
        if node.name not in self._nodes:
            self._nodes[node.name] = Redis(host=node.host, port=int(node.port), **self._options(), **self._written())
            self._open.push_async_callback(self._nodes[node.name].aclose)
        return self._nodes[node.name]

    async def close(self) -> None:
        await self._open.aclose()

    def _options(self) -> dict[str, Any]:
        no_patience = {"socket_timeout": None, "socket_connect_timeout": None, "retry": Retry(NoBackoff(), 0)}
        return no_patience | {"max_connections": self._connections}

    def _client(self) -> Redis | RedisCluster:
        url, options = self._url, self._options()
        hosts = list({*url.hosts, *self._learned})
        random.shuffle(hosts)  # so that one that hangs is not always asked first
        client: Redis | RedisCluster
        if url.kind == "cluster":
            client = RedisCluster(startup_nodes=[ClusterNode(*host) for host in hosts], **options, **self._written())
        elif url.kind == "sentinel":
            tls = {name: value for name, value in self._written().items() if name.startswith("ssl")}
            sentinel = Sentinel(hosts, sentinel_kwargs=options | tls | url.sentinel_login)
            for one in sentinel.sentinels:
                self._open.push_async_callback(one.aclose)
            client = sentinel.master_for(url.service, **options, **self._written())
        else:
            client = Redis.from_url(url.plain, **options)
        self._open.push_async_callback(client.aclose)
        return client

    def _written(self) -> dict[str, Any]:
        """The URL's login, database and TLS options."""
        written: dict[str, Any] = dict(parse_url(self._url.plain))
        written["ssl"] = bool(written.pop("connection_class", None))
        return {name: value for name, value in written.items() if name not in ("host", "port")}
