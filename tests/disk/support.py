def cache_in(monkeypatch, directory):
    """Turns the cache on for one test, and for the processes that it starts."""
    monkeypatch.setenv("MOSAICGPU_CACHE", "on")
    monkeypatch.setenv("MOSAICGPU_CACHE_DIR", str(directory))
    monkeypatch.delenv("MOSAICGPU_CACHE_SIZE", raising=False)
    return directory


def entries(directory):
    return set(directory.glob("compiled/*.mgcache"))
