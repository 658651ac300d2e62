import pytest


@pytest.fixture(autouse=True)
def no_tokenizer_download(monkeypatch):
    """Voyage's embedder fetches a tokenizer to size its batches."""
    monkeypatch.setattr("voyageai.Client.tokenize", lambda client, texts, model: texts)
