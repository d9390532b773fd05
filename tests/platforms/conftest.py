import pytest
from programs import LOWGEMM, read_check, run


@pytest.fixture(scope="session")
def native():
    return read_check(run(LOWGEMM, "check", "--quick").stdout)


@pytest.fixture(scope="session")
def assert_same_bits(native):
    """Holds every tier to the first hash seen of its rounding, which is this machine's own."""
    first = {}

    def compare(checked):
        for tier, (rounding, digest) in [
            *native.hashes.items(),
            *checked.hashes.items(),
        ]:
            assert digest == first.setdefault(rounding, digest), f"{tier} has other bits"

    return compare
