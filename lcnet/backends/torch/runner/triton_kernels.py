"""Triton kernels. Each reads and writes fp16, and computes in fp32. `fused.py` launches them.

They keep a NaN wherever PyTorch would, so that an overflow reaches the results.
"""

import triton
import triton.language as tl

from lcnet.backends.torch.runner import weights

SQUARE_SCALE = tl.constexpr(weights.SQUARE_SCALE)


@triton.jit
def _activate(x, activation: tl.constexpr):
    if activation == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif activation == "relu_2":
        x = tl.where(x < 0, 0.0, x * x)
    elif activation == "scaled_relu_2":
        x = tl.where(x < 0, 0.0, x * x * SQUARE_SCALE)
    elif activation == "mish":  # With e = exp(x), tanh(ln(1 + e)) is n / (n + 2) for n = e * (e + 2).
        e = tl.exp(tl.minimum(x, 20.0))
        n = e * (e + 2)
        x = x * n / (n + 2)
    elif activation == "swish":
        x = x * tl.sigmoid(x)
    elif activation == "selu":
        x = 1.05070098 * tl.where(x < 0, 1.67326324 * (tl.exp(x) - 1), x)
    elif activation == "sigmoid":
        x = tl.sigmoid(x)
    elif activation == "tanh":
        x = 2 * tl.sigmoid(2 * x) - 1
    else:
        tl.static_assert(activation == "none")
    return x


@triton.jit
def _load(places, mask):
    return tl.load(places, mask, other=0.0).to(tl.float32)


@triton.jit
def _finish(y, row, column, out, bias, skip, gain, shift, rows, width, alpha, epsilon, activation: tl.constexpr):
    """Do all that follows a product to a tile of it, and store that. For a norm, the tile must hold whole rows."""
    in_width = column < width
    inside = (row < rows) & in_width
    places = row * width + column
    if bias is not None:
        y += _load(bias + column, in_width)
    if gain is None:
        if skip is not None:
            y += _load(skip + places, inside)
        y = _activate(y, activation)
    else:
        y = _activate(y, activation)
        if skip is not None:
            y = _load(skip + places, inside) + alpha * y
        mean = tl.sum(tl.where(in_width, y, 0.0), axis=1, keep_dims=True) / width
        centred = tl.where(in_width, y - mean, 0.0)
        variance = tl.sum(centred * centred, axis=1, keep_dims=True) / width
        y = centred * tl.rsqrt(variance + epsilon) * _load(gain + column, in_width) + _load(shift + column, in_width)
    tl.store(out + places, y, inside)


@triton.jit
def _locate_tile(width, tile_rows: tl.constexpr, tile_columns: tl.constexpr):
    """This program's rows [r, 1] and columns [1, c]. Neighbours share rows, so those are read from memory once."""
    tiles_across = tl.cdiv(width, tile_columns)
    row = tl.program_id(0) // tiles_across * tile_rows + tl.arange(0, tile_rows)
    column = tl.program_id(0) % tiles_across * tile_columns + tl.arange(0, tile_columns)
    return row[:, None], column[None, :]


@triton.jit(do_not_specialize=["rows"])
def finish(
    product,
    out,
    bias,
    skip,
    gain,
    shift,
    rows,
    width,
    alpha,
    epsilon,
    activation: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
):
    """Finish a product [rows, width] that cuBLAS or cuDNN has made."""
    row, column = _locate_tile(width, tile_rows, tile_columns)
    y = _load(product + row * width + column, (row < rows) & (column < width))
    _finish(y, row, column, out, bias, skip, gain, shift, rows, width, alpha, epsilon, activation)


@triton.jit(do_not_specialize=["rows"])
def multiply_and_finish(
    x,
    weight,
    inputs,
    out,
    bias,
    skip,
    gain,
    shift,
    rows,
    width,
    alpha,
    epsilon,
    activation: tl.constexpr,
    taps: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
    tile_depth: tl.constexpr,
):
    """Multiply x [rows, inputs] by weight [width, taps, inputs]: a dense layer for 1 tap, a convolution for 9."""
    row, column = _locate_tile(width, tile_rows, tile_columns)
    depth = tl.arange(0, tile_depth)
    y = tl.zeros((tile_rows, tile_columns), tl.float32)
    for step in range(taps * tl.cdiv(inputs, tile_depth)):
        tap = step % taps
        channel = step // taps * tile_depth + depth
        source, exists = row, row < rows
        if taps == 9:  # A row is a square, and each tap reads one of its neighbours.
            up, right = tap // 3 - 1, tap % 3 - 1
            rank, file = (row >> 3 & 7) + up, (row & 7) + right
            source = row + 8 * up + right
            exists &= (rank | file) & ~7 == 0
        left = tl.load(x + source * inputs + channel[None, :], exists & (channel[None, :] < inputs), other=0.0)
        places = (column * taps + tap) * inputs + channel[:, None]
        y = tl.dot(left, tl.load(weight + places, (column < width) & (channel[:, None] < inputs), other=0.0), y)
    _finish(y, row, column, out, bias, skip, gain, shift, rows, width, alpha, epsilon, activation)


@triton.jit
def excite(
    product,
    out,
    bias,
    skip,
    squeeze_weight,
    squeeze_bias,
    excite_weight,
    excite_bias,
    width,
    hidden,
    activation: tl.constexpr,
    tile_columns: tl.constexpr,
    tile_hidden: tl.constexpr,
):
    """The end of a residual block with squeeze-excitation, for one board."""
    channel = tl.arange(0, tile_columns)
    in_width = channel < width
    places = (tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]) * width + channel[None, :]
    y = _load(product + places, in_width[None, :]) + _load(bias + channel, in_width)[None, :]
    means = tl.sum(y, axis=0) / 64

    scale = _load(excite_bias + channel, in_width)
    shift = _load(excite_bias + width + channel, in_width)
    for first in range(0, hidden, tile_hidden):
        unit = first + tl.arange(0, tile_hidden)
        in_hidden = unit < hidden
        weights = _load(
            squeeze_weight + unit[:, None] * width + channel[None, :], in_hidden[:, None] & in_width[None, :]
        )
        squeezed = tl.sum(weights * means[None, :], axis=1) + _load(squeeze_bias + unit, in_hidden)
        squeezed = _activate(squeezed, activation)[None, :]
        scale_weights = excite_weight + channel[:, None] * hidden + unit[None, :]
        inside = in_width[:, None] & in_hidden[None, :]
        scale += tl.sum(_load(scale_weights, inside) * squeezed, axis=1)
        shift += tl.sum(_load(scale_weights + width * hidden, inside) * squeezed, axis=1)

    y = y * tl.sigmoid(scale)[None, :] + shift[None, :] + _load(skip + places, in_width[None, :])
    tl.store(out + places, _activate(y, activation), in_width[None, :])


@triton.jit
def attend(joint, bias, out, heads, depth, scale, tile_depth: tl.constexpr):
    """Attention for one head on one board. With 64 squares, all its scores fit in registers."""
    board, head = tl.program_id(0) // heads, tl.program_id(0) % heads
    square = tl.arange(0, 64)
    channel = tl.arange(0, tile_depth)[None, :]
    in_depth = channel < depth
    row, width = board * 64 + square[:, None], heads * depth

    queries = joint + row * 3 * width + head * depth + channel
    query = tl.load(queries, in_depth, other=0.0)
    key = tl.load(queries + width, in_depth, other=0.0)
    value = tl.load(queries + 2 * width, in_depth, other=0.0)
    scores = tl.dot(query, tl.trans(key)) * scale
    if bias is not None:
        scores += tl.load(bias + tl.program_id(0) * 4096 + square[:, None] * 64 + square[None, :]).to(tl.float32)
    shares = tl.exp(scores - tl.max(scores, axis=1, keep_dims=True))
    mixed = tl.dot(shares.to(value.dtype), value) / tl.sum(shares, axis=1, keep_dims=True)
    tl.store(out + row * width + head * depth + channel, mixed, in_depth)
