"""By default a model is rounded with an eye on which of each layer's inputs are large."""

import pytest
import torch
from tiny_models import FAMILIES, error, logits, tiny_model
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
)

from kit.models.host_models import english
from lowgemm.transformers import LowgemmConfig

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(name, kind=AutoModelForCausalLM, **options):
    config = {"quantization_config": LowgemmConfig(**options)} if options else {}
    return kind.from_pretrained(name, dtype=torch.float32, **config)


def tokens(name, count):
    return AutoTokenizer.from_pretrained(name)(
        english(), truncation=True, max_length=count, return_tensors="pt"
    ).input_ids


@torch.no_grad()
def test_a_users_texts_serve_too_and_are_not_saved(tmp_path):
    ids = tokens(SMOLLM2, 256)
    exact = load(SMOLLM2)(ids).logits.log_softmax(-1)
    texts = ["The lighthouse keeper rowed out at dawn, as he had for years. " * 8, ""]
    model = load(SMOLLM2, calibration=texts)
    assert (exact.exp() * (exact - model(ids).logits.log_softmax(-1))).sum(-1).mean() < 0.09
    model.save_pretrained(tmp_path)
    assert "lighthouse" not in (tmp_path / "config.json").read_text()
    assert torch.equal(load(tmp_path)(ids).logits, model(ids).logits)


@torch.no_grad()
def test_an_encoder_gains_too():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    ids = tokens(name, 200)
    exact = load(name, AutoModel)(ids)[0]
    plain, ours = (load(name, AutoModel, calibration=each)(ids)[0] for each in (False, True))
    assert error(ours, exact) < error(plain, exact)


def test_an_encoder_decoder_is_calibrated_on_both_sides(tmp_path):
    sizes = {"d_model": 64, "d_ff": 64, "d_kv": 16, "num_layers": 1, "num_heads": 4}
    config = AutoConfig.for_model("t5", vocab_size=96, **sizes)
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path)
    state = load(tmp_path, AutoModelForSeq2SeqLM, bits=4).state_dict()
    zero_points = {key: each.dtype for key, each in state.items() if key.endswith("zero_points")}
    assert {key.partition(".")[0] for key in zero_points} == {"encoder", "decoder"}
    assert set(zero_points.values()) == {torch.float16}


@pytest.mark.parametrize("family", FAMILIES)
def test_is_the_same_every_time_whatever_the_seed(family, saved):
    folder = saved(family)
    torch.manual_seed(1)
    first = load(folder, bits=4)
    torch.manual_seed(2)
    assert torch.equal(logits(load(folder, bits=4)), logits(first))
    assert not torch.equal(logits(load(folder, calibration=False)), logits(first))
    assert error(logits(first), logits(tiny_model(family))) < 0.5


def test_without_files_to_read_again_it_says_so(saved, said):
    model = tiny_model("llama")
    model.config._attn_implementation = None
    options = {"config": model.config, "state_dict": model.state_dict()}
    plain = type(model).from_pretrained(None, quantization_config=LowgemmConfig(), **options)
    assert "without calibration: it reads layers again only from safetensors" in said()
    assert torch.equal(logits(plain), logits(load(saved("llama"), calibration=False)))


def test_texts_that_cannot_be_used_are_refused(saved):
    with pytest.raises(ValueError, match="calibration: "):
        load(saved("llama"), calibration=["There is no tokenizer in this folder."])
    with pytest.raises(ValueError, match="expected some text"):
        LowgemmConfig(calibration=[""])
    for wrong in [1, 2], 5:
        with pytest.raises(TypeError, match="expected texts"):
            LowgemmConfig(calibration=wrong)
