import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a hundred rows behave as one of many millions does."""
    monkeypatch.setattr("betahat.sources.files.delimited.HEAD_BYTES", 64)
    monkeypatch.setattr("betahat.sources.files.delimited.BLOCK_BYTES", 96)
    monkeypatch.setattr("betahat.sources.files.batches.batch_rows", lambda request: 16)
    monkeypatch.setattr("betahat.sources.queries.batch_rows", lambda request: 16)
