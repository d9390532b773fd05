from functools import cache
from itertools import product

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
        native = check_natively(*options)
        assert not native.attention or checked.attention.keys() == checked.hashes.keys()
        for part, result in product(["hashes", "attention"], [native, checked]):
            for tier, (rounding, digest) in getattr(result, part).items():
                expected = first.setdefault((part, rounding, options), digest)
                assert digest == expected, f"{tier} has other bits"

    return compare
