"""The positions to prune on: the user's, or those of games that the net plays against itself."""

from collections.abc import Iterable

import numpy as np

from lcnet.backends.protocol import Settings
from lcnet.backends.registry import choose_backend
from lcnet.bulk.batches import Batch
from lcnet.errors import LcnetError, UsageError
from lcnet.evaluator import Evaluator
from lcnet.net.net import Net
from lcnet.selfplay import play_positions

MIN_SAMPLES, MAX_SAMPLES = 256, 1 << 20
_KEPT_ASIDE = 2048  # At most.
_SPACING = 4  # Neighbouring positions of a game are much alike, so one in this many is used if there are enough.


def choose_samples(
    net: Net, batches: Iterable[Batch] | None, count: int, seed: int = 0, settings: Settings | None = None
) -> tuple[Batch, Batch]:
    """Up to `count` shuffled positions to prune on, and some from later games to keep aside.

    They come from the start of `batches`, or else from games in which the net draws both sides' moves from its policy.
    """
    if not MIN_SAMPLES <= count <= MAX_SAMPLES:
        raise UsageError(f"the number of samples must be from {MIN_SAMPLES} to {MAX_SAMPLES:,}; found {count}")
    random, aside = np.random.default_rng(seed), min(count // 4, _KEPT_ASIDE)
    if batches is None:
        evaluator = Evaluator(net, choose_backend(None, "cpu"), settings or Settings(), "fen_only", 1.0)
        return play_positions(evaluator, count, random), play_positions(evaluator, aside, random)
    parts, size = [], 0
    for batch in batches:
        parts.append(Batch(batch.positions, batch.rows))
        if (size := size + len(batch.rows)) >= _SPACING * (count + aside):
            break
    if size < MIN_SAMPLES:
        raise LcnetError(f"pruning needs at least {MIN_SAMPLES} sample positions; found {size}")
    pool = Batch.joined(parts)
    early, late = map(random.permutation, np.split(pool.rows, [size * count // (count + aside)]))
    return Batch(pool.positions, early[:count]), Batch(pool.positions, late[:aside])
