from functools import cache

import pytest
from programs import LOWGEMM, read_check, run


@cache
def check_natively(*options):
    return read_check(run(LOWGEMM, "check", "--quick", *options).stdout)


@pytest.fixture(scope="session")
def native():
    return check_natively()


@pytest.fixture(scope="session")
def assert_same_bits():
    """Holds every tier to the first hash seen of its rounding, which is this machine's own."""
    first = {}

    def compare(checked, *options):
        hashes = [*check_natively(*options).hashes.items(), *checked.hashes.items()]
        for tier, (rounding, digest) in hashes:
            assert digest == first.setdefault((rounding, options), digest), f"{tier} has other bits"

    return compare
