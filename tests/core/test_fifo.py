from proxy.core.fifo import Fifo


def test_the_oldest_go_until_the_rest_fit():
    cache = Fifo(5)
    for key, weight in (("a", 2), ("b", 2), ("c", 1), ("d", 3)):
        cache.put(key, key.upper(), weight)
    assert dict(cache.items()) == {"c": "C", "d": "D"}


def test_putting_a_key_again_makes_it_the_newest_and_counts_it_once():
    cache = Fifo(2)
    for key, value in (("a", 1), ("b", 2), ("a", 3), ("c", 4)):
        cache.put(key, value)
    assert dict(cache.items()) == {"a": 3, "c": 4}


def test_reading_a_key_does_not_keep_it():
    cache = Fifo(2)
    cache.put("a", 1)
    cache.put("b", 2)
    assert cache.get("a") == 1
    cache.put("c", 3)
    assert cache.get("a") is None
