"""The runner's operations in fp16 on CUDA: which Triton kernel does each, and in tiles of what size."""

import math
from typing import NamedTuple

from torch import Tensor
from triton import cdiv, next_power_of_2

from lcnet.backends.torch.runner import triton_kernels
from lcnet.backends.torch.runner.plain import Norm, PlainKernels, RunnerActivation, multiply
from lcnet.backends.torch.runner.weights import Layer
from lcnet.net.architecture import Activation


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


class FusedKernels(PlainKernels):
    def apply(
        self, x: Tensor, layer: Layer, activation: RunnerActivation = "none", skip: Tensor | None = None
    ) -> Tensor:
        if layer.weight.ndim == 2 and activation == "none" and skip is None:
            return multiply(x, *layer)
        return run_layer(x, layer, None, activation, skip, 1.0, None)

    def apply_and_normalise(
        self,
        x: Tensor,
        layer: Layer,
        norm: Norm,
        activation: RunnerActivation = "none",
        skip: Tensor | None = None,
        alpha: float = 1.0,
    ) -> Tensor:
        return run_layer(x, layer, norm, activation, skip, alpha, None)

    def apply_and_excite(
        self, x: Tensor, layer: Layer, squeeze: Layer, excite: Layer, activation: Activation, skip: Tensor
    ) -> Tensor:
        y = multiply(x, layer.weight)
        hidden, width = squeeze.weight.shape
        columns = next_power_of_2(width)
        triton_kernels.excite[(len(y),)](
            y,
            y,
            layer.bias,
            skip,
            *squeeze,
            *excite,
            width,
            hidden,
            activation,
            columns,
            min(next_power_of_2(hidden), 32),
            num_warps=min(max(columns // 16, 4), 16),
        )
        return y

    def attend(self, joint: Tensor, heads: int, bias: Tensor | None) -> Tensor:
        boards, squares, width = joint.shape[0], joint.shape[1], joint.shape[2] // 3
        depth, out = width // heads, joint.new_empty(boards, squares, width)
        triton_kernels.attend[(boards * heads,)](
            joint, bias, out, heads, depth, depth**-0.5, max(next_power_of_2(depth), 16)
        )
        return out


def run_layer(
    x: Tensor,
    layer: Layer,
    norm: Norm | None,
    activation: RunnerActivation,
    skip: Tensor | None,
    alpha: float,
    tile: Tile | None,
) -> Tensor:
    rows, (width, inputs) = math.prod(x.shape[:-1]), layer.weight.shape[:2]
    gain, shift = norm.layer if norm else (None, None)
    ending = layer.bias, skip, gain, shift, rows, width, alpha, norm.epsilon if norm else 0.0, activation
    if tile is None:
        out = multiply(x, layer.weight)
        columns = next_power_of_2(width) if norm else min(next_power_of_2(width), 1024)
        tile_rows = max(1024 // columns, 1)
        grid = (cdiv(rows, tile_rows) * cdiv(width, columns),)
        triton_kernels.finish[grid](out, out, *ending, tile_rows, columns, num_warps=4 if columns <= 2048 else 16)
        return out
    out = x.new_empty(*x.shape[:-1], width)
    taps = math.prod(layer.weight.shape[2:])
    grid = (cdiv(rows, tile.rows) * cdiv(width, tile.columns),)
    triton_kernels.multiply_and_finish[grid](
        x, layer.weight, inputs, out, *ending, taps, *tile[:3], num_warps=tile.warps, num_stages=tile.stages
    )
    return out
