"""Tables as Arrow and as Parquet."""

import functools
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lcnet.board.moves import move_names
from lcnet.board.notation import uci_names
from lcnet.bulk.batches import Column
from lcnet.bulk.tables import PLACE_COLUMNS, Table, list_columns
from lcnet.errors import located, needs_extra
from lcnet.files import announce_partial, write_atomically

with needs_extra("pyarrow", "writing Parquet or Arrow"):
    import pyarrow as pa
    import pyarrow.parquet as pq

GROUP_ROWS = 1 << 14  # The rows of a row group, about 6 MB in memory.
GROUP_SECONDS = 60  # A slow net closes its groups sooner, so that a killed run loses little.

_TYPES = {"count": pa.int64(), "text": pa.string(), "number": pa.float32(), "triple": pa.list_(pa.float32())}
_MOVES = "policy.key_value.key"


def to_arrow(table: Table, tags: Sequence[str]) -> Any:
    return _convert(table, tags).cast(_schema(tags, pa.string()))


def write_parquet(tables: Iterable[Table], stream: BinaryIO, tags: Sequence[str] = ()) -> None:
    _write_groups(_group(tables, tags), stream, tags)


def save_parquet(tables: Iterable[Table], path: Path, tags: Sequence[str] = (), force: bool = False) -> None:
    """A Parquet file cannot be read before its end is written. Until then, a folder has a copy of each row group."""
    target = path.resolve()
    folder = target.with_name(f"{target.name}.{secrets.token_hex(4)}.partial")
    has_rows = False

    def copy_groups() -> Iterator[Any]:
        nonlocal has_rows
        for number, group in enumerate(_group(tables, tags)):
            with (hidden := folder / ".next").open("wb") as stream:  # Readers pass over hidden files.
                _write_groups([group], stream, tags, "none")
            hidden.rename(folder / f"{number:08}.parquet")
            has_rows = True
            yield group

    with located(f"{path}: cannot write"):
        folder.mkdir(0o700)
    try:
        with write_atomically(path, force, hidden_in=folder) as stream:
            _write_groups(copy_groups(), stream, tags)
        has_rows = False
    finally:
        if has_rows:
            announce_partial(folder)
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _schema(tags: Sequence[str], moves: Any = None) -> Any:
    policy = pa.map_(moves or pa.dictionary(pa.int32(), pa.string()), pa.field("value", pa.float32(), False))
    return pa.schema({name: _TYPES[kind] for name, kind in list_columns(tags).items()} | {"policy": policy})


@functools.cache
def _move_dictionary() -> tuple[Any, Column]:
    """The moves that can be legal, and the place of each move code among them."""
    plain = [name for name in move_names() if len(name) == 4]
    promotions = [name + piece for name in plain if name[1::2] in ("78", "21") for piece in "nbrq"]
    names = np.sort(np.array(plain + promotions, "S5"))
    return pa.array(names.astype(str).tolist()), np.searchsorted(names, uci_names()).astype(np.int32)


def _convert(table: Table, tags: Sequence[str]) -> Any:
    schema = _schema(tags)
    arrays = [_to_array(table.columns.get(field.name), field.type, len(table)) for field in list(schema)[:-1]]
    names, places = _move_dictionary()
    moves = pa.DictionaryArray.from_arrays(places[table.move_codes], names, safe=False)
    arrays.append(
        pa.MapArray.from_arrays(table.offsets.astype(np.int32), moves, table.probabilities, schema.field(-1).type)
    )
    return pa.Table.from_arrays(arrays, schema=schema)


def _to_array(column: Column | None, kind: Any, count: int) -> Any:
    if column is None:
        return pa.nulls(count, kind)
    if column.ndim == 2:
        return pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * column.shape[1], column.ravel())
    if column.dtype.kind == "S":
        return pa.array(column, pa.binary(), mask=column.astype("S1") == b"").view(kind)
    return pa.array(column, kind, from_pandas=True)  # NaN becomes null.


def _group(tables: Iterable[Table], tags: Sequence[str]) -> Iterator[Any]:
    """If the run is cut short, the rows that were waiting still come out before the exception does."""
    waiting: list[Any] = []
    groups, deadline = 0, time.monotonic() + GROUP_SECONDS
    try:
        for table in tables:
            waiting.append(_convert(table, tags))
            # The writer keeps 13 kB for each group until the end, so past 30 million rows the groups grow.
            if sum(map(len, waiting)) >= max(GROUP_ROWS, 8 * groups) or time.monotonic() > deadline:
                full, waiting, deadline = waiting, [], time.monotonic() + GROUP_SECONDS
                yield pa.concat_tables(full)
                groups += 1
    finally:
        if waiting:
            yield pa.concat_tables(waiting)


def _write_groups(groups: Iterable[Any], stream: BinaryIO, tags: Sequence[str], compression: str = "zstd") -> None:
    sink = _Sink(stream)
    writer = pq.ParquetWriter(
        sink,
        _schema(tags),
        compression=compression,
        use_dictionary=[_MOVES, *PLACE_COLUMNS, *tags, "played", "best_move"],
        write_statistics=list(PLACE_COLUMNS),
        store_schema=False,  # Readers then see the moves as plain strings.
    )
    try:
        for group in groups:
            writer.write_table(group)
    except BaseException:
        sink.stream = None
        with suppress(OSError, pa.ArrowException):
            writer.close()
        raise
    writer.close()


class _Sink:
    """A stream that can be cut off, since pyarrow gives even an abandoned file the ending of a complete one."""

    closed = False

    def __init__(self, stream: BinaryIO) -> None:
        self.stream: BinaryIO | None = stream

    def write(self, data: bytes) -> None:
        if self.stream:
            self.stream.write(data)
