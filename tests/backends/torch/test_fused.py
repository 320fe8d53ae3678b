"""Each Triton kernel against its plain twin in fp32. Without a GPU, Triton's interpreter runs them."""

import os
from typing import get_args

import pytest
import torch

from lcnet.backends.torch.runner.plain import Norm, PlainKernels
from lcnet.backends.torch.runner.weights import Layer
from lcnet.net.architecture import Activation

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.
fused = pytest.importorskip("lcnet.backends.torch.runner.fused", reason="needs Triton")

pytestmark = [pytest.mark.parametrize("device", [DEVICE]), pytest.mark.filterwarnings("ignore:overflow encountered")]
ROUNDING = 1e-2  # Of fp16, on numbers that reach about 5.


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def board(count, width):
    return torch.randn(count, 64, width).half()


def layer(outputs, inputs, *size):
    weight = torch.randn(outputs, inputs, *size) / (inputs * 3 ** len(size)) ** 0.5
    return Layer(
        weight.half().contiguous(memory_format=torch.channels_last if size else torch.contiguous_format),
        torch.randn(outputs).half(),
    )


def norm(width):
    return Norm(Layer(*torch.randn(2, width).half()), 1e-3)


def moved(argument, *where):
    if isinstance(argument, tuple):
        return argument._make(moved(part, *where) for part in argument)
    return argument.to(*where, copy=True) if torch.is_tensor(argument) else argument


def check(operation, device, *arguments, multiprocessors=132, is_hopper=False):
    found = getattr(fused.FusedKernels(multiprocessors, is_hopper), operation)(
        *(moved(argument, device) for argument in arguments)
    )
    expected = getattr(PlainKernels(), operation)(*(moved(argument, torch.float32) for argument in arguments))
    assert found.dtype == torch.float16
    torch.testing.assert_close(found.cpu().float(), expected, atol=ROUNDING, rtol=ROUNDING, equal_nan=True)


@pytest.mark.parametrize("activation", [*get_args(Activation), "scaled_relu_2"])
def test_activations_keep_nan_and_stand_large_numbers(activation, device):
    x = board(1, 32) * torch.logspace(-2, 1.5, 64).half()[:, None]
    x[0, 5, 0] = torch.nan
    check("apply", device, x, layer(32, 32), activation, board(1, 32))


@pytest.mark.parametrize(
    ("count", "inputs", "outputs", "multiprocessors"),  # With fewer multiprocessors, the tiles are larger.
    [(1, 19, 3, 132), (3, 112, 80, 6), (3, 64, 144, 1), (1, 528, 600, 132)],
)
@pytest.mark.parametrize("size", [(), (3, 3)])
def test_dense_layers_and_convolutions(count, inputs, outputs, multiprocessors, size, device):
    x, skip = board(count, inputs), board(count, outputs) if size else None
    check("apply", device, x, layer(outputs, inputs, *size), "mish", skip, multiprocessors=multiprocessors)


@pytest.mark.parametrize(("count", "inputs", "outputs"), [(5, 176, 264), (8, 64, 512)])
def test_hoppers_product(count, inputs, outputs, device, monkeypatch):
    if device == "cuda" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs a Hopper GPU")
    monkeypatch.delattr(fused.triton_kernels, "multiply_and_finish")
    check("apply", device, board(count, inputs), layer(outputs, inputs), "mish", multiprocessors=3, is_hopper=True)


@pytest.mark.parametrize(("inputs", "width"), [(29, 21), (96, 256), (32, 1040)])
def test_norms(inputs, width, device):
    x, dense = board(1, inputs), layer(width, inputs)
    check("apply_and_normalise", device, x, dense, norm(width), "none", board(1, width), 0.4)
    check("apply_and_normalise", device, x[0, :5], dense, norm(width), "swish")


@pytest.mark.parametrize(("width", "hidden"), [(19, 3), (64, 8), (192, 48)])
def test_squeeze_excitation(width, hidden, device):
    layers = layer(width, 16, 3, 3), layer(hidden, width), layer(2 * width, hidden)
    check("apply_and_excite", device, board(2, 16), *layers, "mish", board(2, width))


@pytest.mark.parametrize(("heads", "depth", "has_bias"), [(3, 7, True), (2, 32, True), (1, 96, False)])
def test_attention(heads, depth, has_bias, device):
    bias = torch.randn(2, heads, 4096).half() if has_bias else None
    check("attend", device, board(2, 3 * heads * depth), heads, bias)
