"""Tiny nets with random weights, one for each feature that a net can have."""

import math
import re
import zlib
from dataclasses import replace

import numpy as np

from lcnet.formats.protobuf.layers import decode, encode
from lcnet.formats.protobuf.schema import CLASSES
from lcnet.net.architecture import (
    INPUT_FORMATS,
    Architecture,
    Block,
    Encoder,
    MovesLeftHead,
    PolicyHead,
    Smolgen,
    Tower,
    Transformer,
    ValueHead,
)
from lcnet.net.net import Net
from lcnet.net.shapes import tensor_shapes

_CLOCK_PLANE = 109
_WDL = ValueHead(wdl=True, channels=4, hidden=16)
_SCALAR = replace(_WDL, wdl=False)
_MOVES_LEFT = MovesLeftHead(channels=2, hidden=16)
_SMOLGEN = Smolgen(channels=4, hidden=16, size=8)


def _tower(width=16, blocks=2, se=4, policy=None, value=_WDL, **rest):
    body = Tower(width, (Block(width, se),) * blocks)
    return Architecture(body, (policy or PolicyHead("convolution", width),), (value,), **rest)


def _transformer(width=32, layers=2, heads=2, dff=48, smolgen=None, activation="relu", **body):
    return Architecture(
        Transformer(width, (Encoder(heads, width, dff, smolgen),) * layers, **body),
        (PolicyHead("attention", width, width),),
        (_WDL,),
        _MOVES_LEFT,
        activation=activation,
        batch_norm=False,
    )


_DENSE = _transformer(
    smolgen=_SMOLGEN,
    activation="mish",
    embedding="dense",
    position_channels=4,
    embedding_dff=40,
    gated=True,
    ffn_activation="mish",
)

ARCHITECTURES = {
    "text": _tower(se=0, policy=PolicyHead("classical", 2), value=_SCALAR),
    "se": _tower(),
    "se-scalar": _tower(policy=PolicyHead("classical", 1), value=_SCALAR),
    "odd-width": _tower(width=19, se=3, value=ValueHead(wdl=True, channels=3, hidden=13)),
    "uneven-blocks": replace(_tower(), body=Tower(16, (Block(7, 4), Block(16, 4), Block(12, 4)))),
    "no-batch-norm": _tower(batch_norm=False),
    "moves-left": _tower(moves_left=_MOVES_LEFT),
    "mish": _tower(activation="mish", moves_left=_MOVES_LEFT),
    "attention-policy": _tower(activation="mish", policy=PolicyHead("attention", 16, 24)),
    "policy-encoder": _tower(policy=PolicyHead("attention", 16, 16, (Encoder(2, 16, 24),))),
    **{f"input-{number}": _tower(width=8, blocks=1, input_format=number) for number in INPUT_FORMATS if number != 1},
    "transformer": _transformer(),
    "transformer-odd-width": _transformer(width=21, layers=1, heads=3, dff=29, ffn_activation="swish"),
    "transformer-gated": _transformer(gated=True),
    "transformer-smolgen": _transformer(smolgen=_SMOLGEN, activation="mish", gated=True, ffn_activation="relu_2"),
    "transformer-policy-encoder": replace(
        _transformer(layers=1, activation="mish", ffn_activation="relu_2"),
        policy_heads=(PolicyHead("attention", 32, 32, (Encoder(2, 32, 24),)),),
    ),
    "transformer-dense": _DENSE,
    "transformer-multihead": replace(
        _DENSE,
        policy_heads=tuple(
            replace(_DENSE.policy, shares_embedding=name != "soft", name=name)
            for name in ("vanilla", "optimistic", "soft")
        ),
        value_heads=(_WDL, replace(_WDL, has_error=True, categories=5, name="q"), replace(_WDL, name="st")),
    ),
}

# No Leela file can hold this one.
GROUPED = replace(_tower(), body=Tower(16, (Block(8, 4, groups=(4, 2)), Block(16, 4, groups=(1, 16)))))


def read_shape(name):
    """A tower is shaped like Maia, a "t" like Leela's T1, and a "bt" like its BT4."""
    if not (shape := re.fullmatch(r"(|t|bt)(\d+)x(\d+)", name)):
        return None
    kind, first, second = shape[1], int(shape[2]), int(shape[3])
    value, smolgen = (ValueHead(wdl=True),), Smolgen(32, 256, 256)
    if not kind:
        tower = Tower(second, (Block(second, min(32, second // 4)),) * first)
        return Architecture(tower, (PolicyHead("convolution", second),), value, MovesLeftHead())
    width, dff = first, 4 * first if kind == "t" else 3 * first // 2
    encoders = (Encoder(width // 32, width, dff, smolgen),) * second
    if kind == "t":
        body = Transformer(width, encoders, gated=True, ffn_activation="relu_2")
    else:
        body = Transformer(width, encoders, "dense", width // 2, dff, gated=True, ffn_activation="mish")
    policy = (PolicyHead("attention", width, width),)
    return Architecture(body, policy, value, MovesLeftHead(), activation="mish", batch_norm=False)


def random_net(architecture, seed=0):
    """A net whose activations stay near 1. Its weights lie on LINEAR16's steps, so protobuf holds them exactly."""
    shapes = tensor_shapes(architecture)
    # RandomState's streams never change, and with one for each name, no tensor depends on which others there are.
    tensors = {
        name: _draw(name, shape, np.random.RandomState([seed, zlib.crc32(name.encode())]))
        for name, shape in shapes.items()
    }
    if architecture.input_format <= 3:  # These formats feed the raw count of plies.
        stem = "stem.conv" if isinstance(architecture.body, Tower) else "stem.dense"
        tensors[f"{stem}.weight"][:, _CLOCK_PLANE] /= 99
    for name in shapes:
        if name.endswith(".norm.running_var"):  # As in a trained net, the variance is that of the layer's output.
            unit, deviation = name.removesuffix(".norm.running_var"), np.sqrt(tensors[name])
            tensors[f"{unit}.conv.weight"] *= deviation.reshape(-1, 1, 1, 1)
            tensors[f"{unit}.conv.bias"] *= deviation
            tensors[f"{unit}.norm.running_mean"] *= deviation
    return Net.checked(architecture, {name: _on_steps(tensor) for name, tensor in tensors.items()})


def _draw(name, shape, random):
    noise = random.standard_normal(shape)
    if name.endswith(".running_var"):  # Some are tiny, so that a wrong epsilon shows.
        return random.uniform(0.5, 1.5, shape) * np.where(np.arange(shape[0]) % 4 == 3, 1e-3, 1)
    if name == "moves_left.dense2.bias":
        return 60 + noise
    if name.endswith(".gate.scale") or (name.endswith(".weight") and len(shape) == 1):
        return 1 + 0.1 * noise
    if not name.endswith(".weight"):
        return 0.1 * noise
    gains = {"stem.conv.weight": 3, "stem.dense.weight": 3, "moves_left.dense2.weight": 10}
    gain = gains.get(name, 0.7 if ".conv2." in name or ".se." in name else 1.3)
    return noise * gain / math.sqrt(math.prod(shape[1:]))


def _on_steps(tensor):
    layer = CLASSES["Layer"]()
    encode(tensor, "linear16", layer)
    return decode(layer)
