import pytest
from inference.textbook import panel


@pytest.fixture
def data():
    return panel()
