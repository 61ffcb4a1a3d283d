import pytest

from trapvine import artifacts


@pytest.fixture
def as_job():
    """Sets the provenance of what is written next."""
    before = artifacts.provenance.set(None)
    yield lambda key, *outputs: artifacts.provenance.set({"key": key, "outputs": outputs})
    artifacts.provenance.reset(before)
