"""Write a net in any format, including the exports that need a framework."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lcnet.backends.protocol import Settings
from lcnet.errors import UsageError, check_option, located
from lcnet.files import StrPath, check_output, write_atomically
from lcnet.formats.protobuf.layers import ENCODINGS
from lcnet.formats.registry import FORMATS, HDF5, PROTOBUF, TEXT, format_for, read_net, write_net
from lcnet.net.net import Net


def check_target(path: StrPath, force: bool = False, encoding: str | None = None, chooses_heads: bool = False) -> None:
    """Refuse what can be refused before any work is done."""
    target = Path(path)
    suffixes = (*(suffix for kind in FORMATS for suffix in kind.suffixes), *_EXPORTS)
    if not target.name.lower().endswith(suffixes):
        raise UsageError(f"{path}: the name must end in one of {', '.join(suffixes)}")
    check_output(path, force)
    kind = None if _exporter(target) else format_for(target)
    if encoding is not None:
        if kind != PROTOBUF:
            raise UsageError(f"{path}: only protobuf files have a choice of encoding")
        check_option("the encoding", encoding.lower(), ENCODINGS)
    if chooses_heads and kind in (PROTOBUF, TEXT, HDF5):
        raise UsageError(f"{path}: this format keeps every head; choose among them when you run the net")


def save_net(
    net: Net, path: StrPath, *, force: bool = False, encoding: str | None = None, settings: Settings | None = None
) -> Net | None:
    """Write the format that the suffix names. If that changed any number, return the net as the file holds it."""
    check_target(path, force, encoding)
    if export := _exporter(Path(path)):
        with write_atomically(path, force) as file, located(path):
            export(net.rechecked(), file, settings or Settings())
        return None
    write_net(net, path, encoding, force)
    if format_for(path) not in (PROTOBUF, TEXT) or not Path(path).is_file():
        return None
    written = read_net(path)
    is_exact = written.tensors.keys() == net.tensors.keys() and all(
        np.array_equal(written.tensors[name], tensor) for name, tensor in net.tensors.items()
    )
    return None if is_exact else written


def rehearse(net: Net, path: StrPath, encoding: str | None = None, settings: Settings | None = None) -> None:
    """Write a net's format and keep nothing, to find out before a long job whether its result could be saved."""
    with located(path), tempfile.TemporaryFile() as file:
        if export := _exporter(Path(path)):
            export(net, file, settings or Settings())
        else:
            format_for(path).module.write(net, file, **({"encoding": encoding} if encoding else {}))


def _export_onnx(net: Net, stream: BinaryIO, _: Settings) -> None:
    from lcnet.backends.torch.export import write_onnx

    write_onnx(net, stream)


def _export_keras(net: Net, stream: BinaryIO, settings: Settings) -> None:
    from lcnet.backends.tensorflow.backend import TensorFlowBackend

    with tempfile.TemporaryDirectory() as folder:  # Keras writes only to a name that ends in .keras.
        path, process = Path(folder, "net.keras"), TensorFlowBackend(net, settings).process
        try:
            process.ask("save", path=str(path))
        finally:
            process.close()
        with path.open("rb") as file:
            shutil.copyfileobj(file, stream)


_EXPORTS = {".onnx": _export_onnx, ".keras": _export_keras}


def _exporter(path: Path) -> Callable[[Net, BinaryIO, Settings], None] | None:
    return next((export for suffix, export in _EXPORTS.items() if path.name.lower().endswith(suffix)), None)
