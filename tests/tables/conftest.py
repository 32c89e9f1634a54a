import functools

import huggingface_hub.constants
import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch, request):
    folder = tmp_path_factory.getbasetemp() / "embeddings" / str(id(request))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a tiny model of some kind."""
    from items import save_tiny_model

    return functools.cache(lambda kind: save_tiny_model(kind, tmp_path_factory.mktemp(kind)))
