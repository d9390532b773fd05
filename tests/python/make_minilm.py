"""Writes FOLDER/minilm-{2,4,8}bit.onnx with ONNX Runtime's own quantizer, unless they exist."""

import logging
import sys
from pathlib import Path


def make(target, bits):
    import onnx
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    print(f"Making {target}", flush=True)
    logging.disable(logging.INFO)
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    quantizer = MatMulNBitsQuantizer(
        model, bits=bits, block_size=32, is_symmetric=bits != 2, accuracy_level=4
    )
    quantizer.process()
    partial = target.with_suffix(".partial")
    partial.write_bytes(quantizer.model.model.SerializeToString())
    partial.rename(target)


if __name__ == "__main__":
    for bits in (2, 4, 8):
        if not (target := Path(sys.argv[1], f"minilm-{bits}bit.onnx")).exists():
            make(target, bits)
