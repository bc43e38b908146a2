"""The cache's entries in Redis, for many machines to share: `Cache("redis://host:6379/1")`."""

from addons.stores.redis import PREFIX, RedisStore, connect

TIMEOUT = 2  # seconds; a cache is not worth a long wait
PUT = """
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZADD', KEYS[2], redis.call('INCR', KEYS[3]), ARGV[1])
for _, old in ipairs(redis.call('ZRANGE', KEYS[2], 0, -ARGV[3] - 1)) do
    redis.call('HDEL', KEYS[1], old)
    redis.call('ZREM', KEYS[2], old)
end
"""


class RedisShelf:
    errors: tuple[type[Exception], ...] = RedisStore.errors

    def __init__(self, url: str, version: int) -> None:
        """The version is in the names, so each version has entries of its own."""
        self._redis = connect(url, TIMEOUT)
        self._keys = [f"{PREFIX}cache:{version}:{name}" for name in ("values", "order", "count")]
        try:
            self._redis.ping()  # a wrong address must not pass for a cache that never hits
        except self.errors as error:
            raise ValueError(f"Can't use the cache in Redis: {error}") from None

    def get(self, key: str) -> tuple[float, str] | None:
        time, _, text = (self._redis.hget(self._keys[0], key) or b"").decode().partition(" ")
        return (float(time), text) if text else None

    def put(self, key: str, time: float, text: str, most: int) -> None:
        self._redis.eval(PUT, len(self._keys), *self._keys, key, f"{time} {text}", most)
