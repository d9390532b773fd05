"""The memory that quantizing a model while it loads takes, beyond its mapped checkpoint."""

import multiprocessing
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from transformers import AutoConfig

from kit.measures.process import anonymous_bytes
from lowgemm.transformers import LowgemmConfig

_AUTO_MODEL: Any = transformers.AutoModelForCausalLM
_SAMPLE_SECONDS = 0.0005


class Memory(NamedTuple):
    """In bytes."""

    peak: int
    quantized: int
    largest_float: int


def save_random(model_type: str, folder: Path, **settings: Any) -> None:
    config = AutoConfig.for_model(model_type, **settings)
    model = _AUTO_MODEL.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)


def _load(folder: Path, dtype: str, parent: Connection) -> None:
    with torch.device("meta"):  # which also imports the model's code
        plain = _AUTO_MODEL.from_config(
            AutoConfig.from_pretrained(folder), dtype=getattr(torch, dtype)
        )
    parent.send(max(each.nbytes for each in plain.parameters()))
    parent.recv()
    model = _AUTO_MODEL.from_pretrained(folder, dtype=dtype, quantization_config=LowgemmConfig())
    parent.send(model.get_memory_footprint())
    parent.recv()


def measure(folder: Path, dtype: str) -> Memory:
    """In a new process. It is sampled, since the kernel's own peak counts mapped files too."""
    context = multiprocessing.get_context("spawn")
    child, parent = context.Pipe()
    process = context.Process(target=_load, args=(folder, dtype, parent), daemon=True)
    process.start()
    parent.close()
    largest_float = child.recv()
    before = peak = anonymous_bytes(process.pid)
    child.send("start")
    while not child.poll():
        peak = max(peak, anonymous_bytes(process.pid))
        time.sleep(_SAMPLE_SECONDS)
    quantized = child.recv()
    child.send("stop")
    process.join()
    return Memory(peak - before, quantized, largest_float)
