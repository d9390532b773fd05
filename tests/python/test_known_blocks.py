"""Works out, without lowgemm, the hashes to which `lowgemm check` holds the GGUF decoders."""

import re
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest

from kit.peers import ggml

SOURCE = Path(__file__).resolve().parents[2] / "cli/check/known_blocks.c"
MASK = 2**64 - 1


@dataclass
class Known:
    type: str
    weights: int
    bytes: int
    blocks: int
    hash: int


KNOWN = [
    Known(name, *(int(number, 0) for number in numbers.split(",")))
    for name, numbers in re.findall(r'^ *\{"(\w+)",(.*?)\}', SOURCE.read_text(), re.MULTILINE)
]


def splitmix64():
    state = 0
    while True:
        bits = state = state + 0x9E3779B97F4A7C15 & MASK
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & MASK
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & MASK
        yield bits ^ bits >> 31


def make_blocks(known):
    random = splitmix64()
    blocks = np.zeros((known.blocks // 256, 256, known.bytes), np.uint8)
    for group in blocks:
        for column in group.T:
            for value in range(256):
                other = (next(random) >> 32) * (value + 1) >> 32
                column[value] = column[other]
                column[other] = value
    return blocks.reshape(known.blocks, known.bytes)


def hash_weights(weights):
    bits = np.where(weights == 0, 0, weights.view(np.uint32))
    digest = 0xCBF29CE484222325
    for byte in np.where(np.isnan(weights), 2**32 - 1, bits).astype("<u4").tobytes():
        digest = (digest ^ byte) * 0x100000001B3 & MASK
    return digest


def assert_known(known, weights):
    assert weights.shape == (known.blocks, known.weights)
    digest = hash_weights(weights)
    assert known.hash == digest, f"the hash of {known.type} is {digest:#018x}"


def test_the_whole_table_was_read():
    assert len(KNOWN) == SOURCE.read_text().count('{"') > 0


@pytest.mark.heavy
@pytest.mark.parametrize("known", KNOWN, ids=lambda known: known.type)
def test_ggml_gives_the_known_weights(known):
    assert ggml.block(known.type) == (known.weights, known.bytes)
    assert_known(known, ggml.dequantize(make_blocks(known), known.type, known.weights))


@pytest.mark.parametrize(
    "known",
    [known for known in KNOWN if hasattr(gguf.quants, known.type)],
    ids=lambda known: known.type,
)
def test_the_gguf_package_gives_the_known_weights(known):
    with np.errstate(invalid="ignore", over="ignore"):  # some scales are huge or not finite
        weights = gguf.dequantize(make_blocks(known), gguf.GGMLQuantizationType[known.type])
    assert_known(known, weights)
