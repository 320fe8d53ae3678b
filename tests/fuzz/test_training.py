"""Damaged training data and checkpoints are refused with one line, and never give a target that is not a number."""

import gzip
import io
import json
import math
import tarfile

import numpy as np
import pytest

from lcnet.training.examples import unpack_planes, unpack_policy
from lcnet.training.records import LAYOUTS
from lcnet.training.sources import Reader
from tests.fuzz.rig import fuzz, mutate, mutate_tree
from tests.fuzz.test_nets import edit_datasets
from tests.training.data import boards_of, habitual_games, record


def edit_records(random, content, layout):
    """Change some fields, which random bytes would seldom hit among the probabilities."""
    records = np.frombuffer(content, layout).copy()
    for _ in range(random.randrange(4)):
        values = records[random.choice((*layout.names, "planes", "probabilities"))]
        place = tuple(map(random.randrange, values.shape))
        if values.dtype.kind == "f":
            values[place] = random.choice((0, 1, -1, 0.01, 1e-45, 3e38, -3e38, math.inf, -math.inf, math.nan))
        elif values.dtype.kind == "u":
            values[random.choice((place, place[:2]))] = random.choice((0, 1, 255, random.randrange(256)))
    return records.tobytes()


def in_tar(random, content):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name in ("a.gz", random.choice(("b", "b\nc", "\xe9" * 120))):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def test_records(tmp_path):
    boards, path = boards_of("e4 d5 e5 f5"), tmp_path / "chunk"
    kinds = [(3, 1, 0.0), (4, 1, -1.0), (5, 2, -1.0), (5, 3, 0.0), (6, 5, math.nan), (7, 133, -1.0)]
    chunks = {kind: b"".join(record(board, *kind) for board in boards) for kind in kinds}

    def case(random):
        version, input_format, _ = kind = random.choice(kinds)
        content = edit_records(random, chunks[kind], LAYOUTS[version])
        for wrap in (
            lambda data: data,
            lambda data: gzip.compress(data, 1, mtime=0),
            lambda data: in_tar(random, data),
        ):
            if random.random() < 0.4:
                content = mutate(random, wrap(content)) if random.random() < 0.5 else wrap(content)
        path.write_bytes(content)
        for game in Reader(input_format, q_ratio=0.5).read(path, lambda _: None):
            examples = game.encode()
            assert len(examples) == game.size
            assert np.isfinite(unpack_planes(examples)).all()
            assert np.isfinite(unpack_policy(examples)[1]).all()
            assert not (abs(examples["plies_left"]) > 1e6).any()
            sums = examples["wdl"].sum(axis=1)
            np.testing.assert_allclose(sums[~np.isnan(sums)], 1, atol=1e-3)

    fuzz(case, 200)


def test_checkpoints(tmp_path, net_file):
    h5py = pytest.importorskip("h5py")
    from lcnet.training.run import train

    games, output, path = tmp_path / "games.pgn", tmp_path / "net.pb", tmp_path / "net.checkpoint.h5"
    games.write_text("".join(habitual_games(4, plies=4)))
    train(games, output, init=net_file("input-2"), steps=1, batch_size=4, threads=1)
    content = path.read_bytes()

    def case(random):
        with h5py.File(stream := io.BytesIO(content), "r+") as file:
            state = json.loads(file["training"].attrs["state"]) | {"steps": 2}
            arrays = state.pop("arrays")
            if random.random() < 0.8:
                state = mutate_tree(random, state)
            else:
                edit_datasets(random, file["training"][random.choice(("best", "momentum", "scale"))])
            if type(state.get("steps")) is int:  # A long run is no fault.
                state["steps"] = min(state["steps"], 3)
            file["training"].attrs["state"] = json.dumps(state | {"arrays": arrays})
        path.write_bytes(mutate(random, stream.getvalue()) if random.random() < 0.1 else stream.getvalue())
        train(games, output, resume=True, force=True, threads=1)

    fuzz(case, 8)
