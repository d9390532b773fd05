"""Options for sessions that other libraries create."""

import numpy as np
import onnxruntime
import pytest
from nbits_graphs import Layer, kernel_steps, model, options
from numpy.testing import assert_array_equal
from onnx.helper import make_node

from lowgemm.onnxruntime import PROVIDER, register, session

CPU = "CPUExecutionProvider"
LAYER = Layer()
X = LAYER.input(3)


def run(loaded: onnxruntime.InferenceSession) -> np.ndarray:
    return loaded.run(None, {"x": X})[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"providers": [CPU], "provider_options": [{}]},  # Optimum
        {"providers": onnxruntime.get_available_providers()[:1]},  # sentence-transformers
        {"providers": [(CPU, {})]},
        {"providers": [PROVIDER, CPU]},
    ],
    ids=str,
)
def test_registered_options_serve_many_sessions(arguments):
    chosen = options(enable_profiling=True)
    assert register(chosen, "int16") is chosen
    for _ in range(2):
        loaded = onnxruntime.InferenceSession(LAYER.model(), sess_options=chosen, **arguments)
        assert_array_equal(run(loaded), LAYER.direct(X, "int16"))
        assert [step["provider"] for step in kernel_steps(loaded)] == [PROVIDER]


def test_the_cpu_runs_the_other_nodes_without_a_warning(capfd):
    source = model([LAYER.node(), make_node("Neg", ["y"], ["z"])], LAYER.constants())
    loaded = onnxruntime.InferenceSession(source, register(options()), [CPU])
    assert_array_equal(run(loaded), -LAYER.direct(X))
    assert capfd.readouterr().err == ""


def test_moving_a_model_to_the_cpu_keeps_the_plug_in_and_its_mode():
    loaded = onnxruntime.InferenceSession(LAYER.model(), register(options(), "int16"))
    loaded.set_providers([CPU])
    assert_array_equal(run(loaded), LAYER.direct(X, "int16"))


@pytest.mark.filterwarnings("ignore:Specified")
def test_a_session_that_asks_for_other_hardware_gets_a_warning():
    providers = ["CUDAExecutionProvider", CPU]
    with pytest.warns(RuntimeWarning, match=f"{PROVIDER} is not active.*CUDA"):
        loaded = onnxruntime.InferenceSession(LAYER.model(), register(options()), providers)
    assert PROVIDER not in loaded.get_providers()


@pytest.mark.filterwarnings("error")
def test_other_sessions_are_left_alone():
    register(options())
    for chosen in None, options():
        assert onnxruntime.InferenceSession(LAYER.model(), chosen, [CPU]).get_providers() == [CPU]


def test_the_runtimes_fallback_does_not_hide_a_failure():
    chosen = register(options({"ep.lowgemmexecutionprovider.fold_add": "maybe"}))
    with pytest.raises(Exception, match="lowgemm: fold_add"):
        onnxruntime.InferenceSession(LAYER.model(), chosen, [CPU])


@pytest.mark.filterwarnings("error")
def test_session_takes_registered_options():
    chosen = register(options(), "int16")
    assert_array_equal(run(session(LAYER.model(), chosen)), LAYER.direct(X, "int16"))
    with pytest.raises(ValueError, match="give it to register"):
        session(LAYER.model(), chosen, "int8")


def test_bad_arguments_are_named_and_change_nothing():
    chosen = options()
    with pytest.raises(TypeError, match="options: expected"):
        register(None)
    with pytest.raises(ValueError, match="compute: expected"):
        register(chosen, "int4")
    register(chosen)
    with pytest.raises(ValueError, match="no provider yet"):
        register(chosen)
