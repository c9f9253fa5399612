import pytest
from inference.textbook import panel
from threadpoolctl import threadpool_limits


@pytest.fixture
def data():
    return panel()


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """On a busy machine BLAS threads wait for one another far longer than these small matrices take."""
    with threadpool_limits(1, "blas"):
        yield
