"""The cache's entries, their bound, and its settings."""

import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from mosaicgpu.disk import eviction, settings, source
from mosaicgpu.disk.cache import cached
from tests.disk.support import cache_in, entries
from tests.support import refused


@pytest.fixture(autouse=True)
def directory(monkeypatch, tmp_path):
    return cache_in(monkeypatch, tmp_path / "new" / "cache")


def get(key, otherwise):
    return cached(lambda: key, lambda: otherwise)


def test_a_value_is_computed_once_for_each_key_and_source(monkeypatch):
    assert [get("a", ["größe", 1]), get("a", 2), get("b", 3)] == [["größe", 1], ["größe", 1], 3]
    monkeypatch.setattr(source, "FINGERPRINT", "another release")
    assert get("a", 4) == 4


def test_all_that_it_makes_is_private(directory):
    get("a", 1)
    made = [directory.parent, *directory.parent.rglob("*")]
    assert len(made) == 5
    assert [path for path in made if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


DAMAGE = {
    "empty": lambda path, other: path.write_bytes(b""),
    "truncated": lambda path, other: path.write_bytes(path.read_bytes()[:-1]),
    "garbled": lambda path, other: path.write_bytes(path.read_bytes()[:-4] + b"9999"),
    "later": lambda path, other: path.write_bytes(path.read_bytes().replace(b"version 1", b"version 2")),
    "another's": lambda path, other: path.write_bytes(other.read_bytes()),
    "pipe": lambda path, other: (path.unlink(), os.mkfifo(path)),
    "link": lambda path, other: (path.unlink(), path.symlink_to(other)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss_and_is_replaced(damage, directory):
    get("a", 1234)
    (path,) = entries(directory)
    get("b", 5678)
    DAMAGE[damage](path, *entries(directory) - {path})
    assert [get("a", 1), get("a", 2), get("b", 3)] == [1, 1, 5678]


def test_a_directory_that_cannot_be_made_fails_nothing(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    cache_in(monkeypatch, tmp_path / "file" / "cache")
    assert [get("a", 1), get("a", 2)] == [1, 2]


def test_a_full_disk_fails_nothing_and_is_left_no_fuller(monkeypatch, directory):
    def replace(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", replace)
    assert [get("a", 1), get("a", 2)] == [1, 2]
    assert list((directory / "compiled").iterdir()) == []


def test_the_least_recently_used_go_first(monkeypatch, directory):
    monkeypatch.setenv("MOSAICGPU_CACHE_SIZE", "40K")  # Ten entries, and eight after an eviction.
    for key in range(10):
        before = entries(directory)
        get(key, "old")
        os.utime(*entries(directory) - before, (key, key))
    get(0, "new")
    get(10, "old")
    monkeypatch.setenv("MOSAICGPU_CACHE_SIZE", "1M")
    assert [key for key in range(11) if get(key, "new") == "new"] == [1, 2, 3]


def test_eviction_deletes_its_own_files_alone(monkeypatch, directory):
    get("a", 1)
    folder, name = directory / "compiled", "0" * 64
    (directory / "tuned").mkdir()
    others = [folder / "notes.txt", folder / name, folder / "x.mgcache", directory / "tuned" / f"{name}.mgcache"]
    abandoned = folder / f"{name}.mgcache.k3_x9a.tmp"
    for path in (*others, abandoned):
        path.write_bytes(bytes(20_000))
        os.utime(path, (0, 0))
    monkeypatch.setenv("MOSAICGPU_CACHE_SIZE", "16K")
    for key in range(8):
        get(key, 1)
    assert [path.exists() for path in (*others, abandoned)] == [True] * 4 + [False]
    assert 0 < len(entries(directory) - set(others)) <= 4


def test_an_entry_beyond_the_bound_evicts_nothing(monkeypatch):
    monkeypatch.setenv("MOSAICGPU_CACHE_SIZE", "16K")
    get("small", 1)
    get("large", "x" * 20_000)
    assert [get("small", 2), get("large", 2)] == [1, 2]


@pytest.mark.parametrize("tally", ["sound", "deleted", "a directory"])
def test_a_full_cache_keeps_its_bound_and_is_seldom_listed(tally, monkeypatch, directory):
    monkeypatch.setenv("MOSAICGPU_CACHE_SIZE", "200K")
    listings, scandir, path = [], os.scandir, directory / "compiled" / eviction.TALLY
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    for key in range(120):
        get(key, 1)
        if key == 40 and tally != "sound":
            path.unlink()
        if key == 40 and tally == "a directory":
            path.mkdir()
        assert len(os.listdir(path.parent)) <= 50 + 1
    assert len(listings) <= 10 or tally == "a directory"


def test_writers_at_once_get_whole_values_and_keep_the_bound(monkeypatch, directory):
    """They share nothing but the files, as processes would."""
    monkeypatch.setenv("MOSAICGPU_CACHE_SIZE", "128K")
    keys = [step * 7 % 40 for step in range(400)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda key: get(key, [key] * 2000), keys)) == [[key] * 2000 for key in keys]
    assert 0 < sum(path.stat().st_size for path in entries(directory)) <= 128 * 1024
    assert list(directory.rglob("*.tmp")) == []


def test_off_it_neither_reads_nor_writes(monkeypatch, directory):
    get("a", 1)
    monkeypatch.setenv("MOSAICGPU_CACHE", "off")
    assert [get("a", 2), get("b", 3), len(entries(directory))] == [2, 3, 1]


@pytest.mark.parametrize(("xdg", "expected"), [("/xdg", "/xdg"), ("", "/me/.cache"), ("relative", "/me/.cache")])
def test_the_default_directory(xdg, expected, monkeypatch):
    for name, value in {"MOSAICGPU_CACHE_DIR": "", "HOME": "/me", "XDG_CACHE_HOME": xdg}.items():
        monkeypatch.setenv(name, value)
    assert str(settings.cache_directory()) == f"{expected}/mosaicgpu"


@pytest.mark.parametrize(("text", "size"), [("", 2**30), ("0", 0), ("5000", 5000), ("1.5k", 1536), ("2 GiB", 2**31)])
def test_sizes(text, size, monkeypatch):
    monkeypatch.setenv("MOSAICGPU_CACHE_SIZE", text)
    assert settings.size_bound() == size


@pytest.mark.parametrize(
    ("name", "value"), [("_SIZE", "lots"), ("_SIZE", "-1"), ("_SIZE", "inf"), ("", "/a/path"), ("_DIR", __file__)]
)
def test_a_bad_setting_is_refused(name, value, monkeypatch):
    monkeypatch.setenv(f"MOSAICGPU_CACHE{name}", value)
    with refused(f"MOSAICGPU_CACHE{name} must .*{value}"):
        cached(list, list)  # <-


def test_the_fingerprint_follows_the_content_and_names_of_modules(tmp_path):
    def fingerprint(folder, name, content):
        (module := tmp_path / folder / "rules" / name).parent.mkdir(parents=True)
        module.write_text(content)
        return source.fingerprint(tmp_path / folder)

    first, moved = fingerprint("first", "a.py", "x = 1"), fingerprint("moved", "a.py", "x = 1")
    others = [fingerprint("edited", "a.py", "x = 2"), fingerprint("renamed", "b.py", "x = 1")]
    unreadable = [source.fingerprint(tmp_path / "absent") for _ in range(2)]
    assert first == moved
    assert len({first, *others, *unreadable}) == 5
