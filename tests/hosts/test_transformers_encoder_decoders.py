"""T5 and Whisper: their heads, and the layer that T5 keeps in fp32."""

import pytest
import torch
from tiny_models import IDS, error
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoModelForSpeechSeq2Seq, AutoTokenizer

import lowgemm.transformers
from lowgemm.transformers import LowgemmConfig


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def divergence(model, exact, **inputs):
    ours, theirs = (each(**inputs).logits.log_softmax(-1) for each in (model, exact))
    return (theirs.exp() * (theirs - ours)).sum(-1).mean()


def float_layers(model):
    return [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]


def test_no_layer_of_flan_t5_stays_float():
    name = "google/flan-t5-small"
    model = AutoModelForSeq2SeqLM.from_pretrained(name, quantization_config=LowgemmConfig(bits=8))
    assert not float_layers(model)
    text = "translate English to German: The house is small, but it has a large garden."
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    exact = AutoModelForSeq2SeqLM.from_pretrained(name)
    assert divergence(model, exact, input_ids=ids, decoder_input_ids=exact.generate(ids)) < 0.002


def test_nor_of_whisper():
    name, config = "openai/whisper-tiny", LowgemmConfig(bits=8)
    assert not float_layers(
        AutoModelForSpeechSeq2Seq.from_pretrained(name, quantization_config=config)
    )


def test_t5s_output_layers_have_8_bits_and_do_not_overflow_fp16(tmp_path):
    sizes = {"d_model": 64, "d_ff": 64, "d_kv": 16, "num_layers": 1, "num_heads": 4}
    torch.manual_seed(0)
    source = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model("t5", vocab_size=96, **sizes))
    source.encoder.block[0].layer[1].DenseReluDense.wo.weight *= 1e6
    source.eval().save_pretrained(tmp_path / "float")
    model = AutoModelForSeq2SeqLM.from_pretrained(
        tmp_path / "float", dtype=torch.float16, quantization_config=LowgemmConfig()
    )
    model.save_pretrained(tmp_path / "saved")
    for each in model, lowgemm.transformers.from_pretrained(tmp_path / "saved", dtype="float16"):
        layer = each.encoder.block[0].layer[1].DenseReluDense
        assert (layer.wi._form.bits, layer.wo._form.bits) == (4, 8)
        assert error(each.encoder(IDS)[0], source.encoder(IDS)[0]) < 0.25
