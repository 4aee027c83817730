import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepjudge.judge.verify.cache import Cache


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: b"X" + data[1:], lambda data: data * 2],
)
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    cache = Cache(tmp_path, 1000)
    cache.put("key", b"value")
    assert cache.get("key") == b"value"
    (tmp_path / "key").write_bytes(damage((tmp_path / "key").read_bytes()))
    assert cache.get("key") is None


def test_an_entry_under_another_name_is_a_miss(tmp_path):
    cache = Cache(tmp_path, 1000)
    cache.put("key", b"value")
    (tmp_path / "key").rename(tmp_path / "other")
    assert cache.get("other") is None


def test_the_least_recently_used_go_first_and_a_reader_keeps_its_entry(tmp_path):
    cache = Cache(tmp_path, 500)
    for age, key in enumerate("abc"):
        cache.put(key, key.encode() * 100)
        os.utime(tmp_path / key, (age, age))
    (tmp_path / "dead.partial").touch()
    os.utime(tmp_path / "dead.partial", (0, 0))
    held = cache.get("a")
    cache.put("d", bytes(100))
    cache.put("too large", bytes(500))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c", "d"]
    cache.put("e", bytes(460))
    assert cache.get("a") is None
    assert held == b"a" * 100


def test_concurrent_writers_never_show_a_reader_a_partial_entry(tmp_path):
    cache = Cache(tmp_path, 1 << 30)
    cache.put("key", bytes(100_000))

    def write_and_read(byte):
        cache.put("key", bytes([byte]) * 100_000)
        data = cache.get("key")
        return len(data), len(set(data))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, range(100))) == {(100_000, 1)}
