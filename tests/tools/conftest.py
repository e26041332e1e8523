import pytest

from mosaicgpu.nvvm import ptxas


@pytest.fixture
def no_ptxas(monkeypatch):
    """As if none were installed, which also spares a test the time that it takes."""
    monkeypatch.setattr(ptxas, "cuda_folders", lambda: ([], []))
    monkeypatch.setenv("PATH", "")
    ptxas.find_ptxas.cache_clear()
    yield
    ptxas.find_ptxas.cache_clear()
