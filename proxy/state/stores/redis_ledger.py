"""The ledger on Redis: a hash of rows by id, and for each group a sorted set of its rows by `until`.

The braces put all these keys on one node of a Cluster. None of them expires, so none is evicted.
"""

from typing import Any

from proxy.core.writes.ledger import GROUPS
from proxy.state.stores.base import LedgerRow, key

PAGE = 5000  # rows for each script, during which Redis serves nobody else
ROWS = key("ledger", "{ledger}:rows")
_GROUP_KEYS = {group: key("ledger", f"{{ledger}}:{group}") for group in GROUPS}

_PUT = """
local old = redis.call('HGET', KEYS[1], ARGV[1])
for at = 3, old and #KEYS or 0 do redis.call('ZREM', KEYS[at], old) end
if ARGV[3] == '' then return redis.call('HDEL', KEYS[1], ARGV[1]) end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
redis.call('ZADD', KEYS[2], ARGV[2], ARGV[3])
"""
# The rows come as one text, since the client takes far longer to read many.
_LIST = """
local count = redis.call('ZCOUNT', KEYS[2], '(' .. ARGV[1], '+inf')
local stop = math.min(count, tonumber(ARGV[3]))
if stop <= tonumber(ARGV[2]) then return {count, ''} end
return {count, table.concat(redis.call('ZREVRANGE', KEYS[2], ARGV[2], stop - 1), '\\n')}
"""
_SWEEP = """
local swept = 0
for at = 2, #KEYS do
  for _, row in ipairs(redis.call('ZRANGEBYSCORE', KEYS[at], 0, ARGV[1], 'LIMIT', 0, ARGV[2])) do
    redis.call('HDEL', KEYS[1], cjson.decode(row).id)
    swept = swept + redis.call('ZREM', KEYS[at], row)
  end
end
return swept
"""


def put(client: Any, row: LedgerRow) -> Any:
    keys = ROWS, _GROUP_KEYS[row.group], *_GROUP_KEYS.values()
    return client.eval(_PUT, len(keys), *keys, row.id, row.until, row.value or b"")


def page(client: Any, group: str, after: float, start: int, stop: int) -> Any:
    """The group's count, and the lines of its rows between these ranks."""
    return client.eval(_LIST, 2, ROWS, _GROUP_KEYS[group], after, start, stop)


def sweep(client: Any, before: float) -> Any:
    return client.eval(_SWEEP, 1 + len(GROUPS), ROWS, *_GROUP_KEYS.values(), before, PAGE // 10 + 1)
