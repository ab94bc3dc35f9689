"""Taking a lock on Redis so that neither eviction nor a failover can free it.

Under a `volatile-*` policy Redis evicts only keys that expire. So there a lock gets no expiry, and a sorted set
says when `sweep` may delete it. Under an `allkeys-*` policy no key is safe, and no lock is taken.
"""

import time
from typing import Any

from cachetools import TTLCache

from proxy.state.stores.base import StoreUnavailable, key
from proxy.state.stores.redis_clients import RedisClients

REPLICA_WAIT = 0.75  # seconds
# With their default settings, Sentinel and Cluster may promote a replica that has been cut off for up to this long.
LOST_REPLICA_COUNTS_FOR = 300
SWEPT_AT_ONCE = 200
EXPIRIES = key("write", "expiries")

# A value with no expiry keeps having none.
SWAP = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
elseif ARGV[3] == '' or redis.call('PTTL', KEYS[1]) == -1 then redis.call('SET', KEYS[1], ARGV[2])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1
"""
_FORGET = """
local due = redis.call('ZSCORE', KEYS[1], ARGV[1])
if due and tonumber(due) <= tonumber(ARGV[2]) then redis.call('ZREM', KEYS[1], ARGV[1]) end
"""


def milliseconds(seconds: float) -> int:
    return max(int(seconds * 1000), 1)


class RedisLocks:
    def __init__(self, clients: RedisClients) -> None:
        self._clients = clients
        self._had_replicas: TTLCache[object, bool] = TTLCache(1024, LOST_REPLICA_COUNTS_FOR)  # by replication id

    async def take(self, name: str, old: bytes | None, new: bytes, ttl: float) -> bool:
        primary = await self._clients.primary_of(name)
        memory, replication = await primary.pipeline(transaction=False).info("memory").info("replication").execute()
        # Managed services may hide `maxmemory`, or both. A lock with no expiry is safe under most policies.
        policy = "" if memory.get("maxmemory") == 0 else str(memory.get("maxmemory_policy", "volatile"))
        if policy.startswith("allkeys"):
            raise StoreUnavailable(f"Redis may evict a lock under maxmemory-policy {policy}; set it to noeviction")
        replicas = self._replicas(replication)
        if never_expires := policy.startswith("volatile"):
            await self._clients.current.zadd(EXPIRIES, {name: time.time() + ttl}, gt=True)
        # WAIT speaks only of what its own connection has written.
        steps = primary.pipeline(transaction=False)
        steps.eval(SWAP, 1, name, old or b"", new, "" if never_expires else milliseconds(ttl))
        if replicas:  # any of them may be the one that is promoted
            steps.wait(replicas, milliseconds(REPLICA_WAIT))
        taken, *acknowledged = await steps.execute()
        if taken and sum(acknowledged) < replicas:
            raise StoreUnavailable(
                "a replica of Redis did not confirm the lock, so a failover could lose it", unsure=True
            )
        return bool(taken)

    async def expired(self, now: float) -> list[bytes]:
        return list(await self._clients.current.zrangebyscore(EXPIRIES, 0, now, 0, SWEPT_AT_ONCE))

    async def delete_if_expired(self, name: bytes, now: float) -> None:
        """A lock that is taken anew gets its later time first, and then another value. Either saves it."""
        client = self._clients.current
        value = await client.get(name)
        due = await client.zscore(EXPIRIES, name)
        if value and due and due <= now:
            await client.eval(SWAP, 1, name, value, b"", "")
        await client.eval(_FORGET, 1, EXPIRIES, name, now)

    def _replicas(self, replication: dict[str, Any]) -> int:
        primary = replication.get("master_replid")
        if online := sum(isinstance(one, dict) and one.get("state") == "online" for one in replication.values()):
            self._had_replicas[primary] = True
        elif primary in self._had_replicas:
            raise StoreUnavailable("Redis has just lost its replica, so a failover could lose a lock")
        return online
