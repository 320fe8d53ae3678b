"""Nets known by name or by content, and their downloads. YAML and pooch are imported only when they are needed."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO

from lcnet.errors import LcnetError, located
from lcnet.files import StrPath, write_atomically
from lcnet.formats.limits import MAX_BYTES, check_size
from lcnet.formats.registry import read_content
from lcnet.formats.text import count_blocks, rows_of
from lcnet.net.net import Floats, Net

_PACKAGE = Path(__file__).parent
# The wheel carries the folder inside the package, and a checkout has it at its root.
WEIGHTS = _PACKAGE / "weights" if (_PACKAGE / "weights").is_dir() else _PACKAGE.parent / "weights"
STARTER = WEIGHTS / "starter.pb.gz"

MAX_RECOGNISED_BYTES = 2 << 20  # Each Maia net has 1.7 MB. Hashing a larger file would only slow its loading.
TIMEOUT = 30.0  # Seconds for which a server may be silent.
_CHUNK_BYTES = 1 << 16
_STRONG_NETS = "`lcnet fetch` lists strong ones, such as 791556"

_log = logging.getLogger("lcnet")


@dataclass(frozen=True)
class Entry:
    """A net of weights/catalogue.yaml. `sha256` is that of the gunzipped bytes."""

    name: str
    about: str
    url: str
    credit: str
    license: str | None = None
    sha256: str | None = None
    imitates_people: bool = False

    @property
    def path(self) -> Path:
        """Where the net lies once it has been downloaded."""
        return cache_folder() / f"{self.name}.pb.gz"


@cache
def entries() -> dict[str, Entry]:
    import yaml

    listing = yaml.safe_load((WEIGHTS / "catalogue.yaml").read_bytes())
    return {name: Entry(name, **fields) for name, fields in listing.items()}


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("LCNET_CACHE") or user_cache_path("lcnet", appauthor=False)).expanduser()


def open_net(source: StrPath | None) -> Net:
    """Read the net at a path; else the catalogue's net of that name, downloaded once; or for None the starter net."""
    path, name = locate(source)
    with located(path):
        kind, content = read_content(path)
        is_small = len(content.getvalue()) <= MAX_RECOGNISED_BYTES
        sha256 = hashlib.sha256(content.getvalue()).hexdigest() if is_small and not name else None
        net = kind.module.read(content)
    return replace(net, metadata=_Metadata(net.metadata, name, sha256))


def read_weights_file(path: StrPath) -> tuple[int, int, list[Floats]]:
    """The filters, the blocks, and one flat array for each line that the net has, or would have, as text weights."""
    net = open_net(path)
    with located(path):
        rows = rows_of(net)
    return net.architecture.body.width, count_blocks(rows), rows


def rereader(source: StrPath | None) -> Callable[[], Net]:
    """A call that reads a net again later, and raises if its file has changed by then."""
    path = STARTER if source is None else locate(source)[0].absolute()

    def state() -> tuple[int, int]:
        with located(path):
            return path.stat().st_size, path.stat().st_mtime_ns

    before = state()

    def read() -> Net:
        if state() != before or not path.is_file():
            raise LcnetError(f"{path}: the file has changed since the net was loaded; load it again")
        return open_net(path)

    return read


def imitates_people(metadata: Mapping[str, Any]) -> bool:
    """Whether a net predicts people's moves, as Maia does, or was made by lcnet from one that does."""
    return bool(metadata.get("imitates_people"))


def net_name(metadata: Mapping[str, Any]) -> str | None:
    """Such as "maia-1500", or "maia-1500 (derived)" for a net that lcnet converted, pruned or trained from that one."""
    if isinstance(metadata, _Metadata) and metadata.name:
        return metadata.name
    origin = metadata.get("origin")
    return f"{origin[:40]} (derived)" if origin and isinstance(origin, str) and origin.isprintable() else None


def fetch(name: str) -> Path:
    """The cached file of a net of the catalogue. It is downloaded unless a sound copy is there."""
    if name.lower() == "starter" and STARTER.is_file():
        return STARTER
    if not (entry := entries().get(name.lower())):
        raise LcnetError(f"the catalogue has no net called {name!r}{_suggestion(name)}; `lcnet fetch` lists them")
    try:
        _verify(entry.path, entry)
    except (LcnetError, OSError):
        _download(entry)
    return entry.path


class _Metadata(Mapping[str, Any]):
    """A file's metadata, plus `origin` and `imitates_people` if the catalogue knows the net.

    The catalogue is consulted on first use, which a plain evaluation never makes.
    """

    def __init__(self, stored: Mapping[str, Any], name: str | None, sha256: str | None) -> None:
        self._stored, self._name, self._sha256 = stored, name, sha256

    @cached_property
    def name(self) -> str | None:
        if self._sha256 is None:
            return self._name
        return next((entry.name for entry in entries().values() if entry.sha256 == self._sha256), None)

    @cached_property
    def _items(self) -> dict[str, Any]:
        if not (entry := self.name and entries().get(self.name)):
            return dict(self._stored)
        return {**self._stored, "origin": entry.name} | ({"imitates_people": True} if entry.imitates_people else {})

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


def locate(source: StrPath | None) -> tuple[Path, str | None]:
    """A net's file, and its name if it was asked for by name."""
    if source is None:
        if not STARTER.is_file():
            raise LcnetError(f"no net was given, and this installation has no starter net; {_STRONG_NETS}")
        _log.warning("lcnet: no net was given, so this is the starter, a small demonstration net; %s", _STRONG_NETS)
        return STARTER, "starter"
    if not isinstance(source, str | os.PathLike) or "\0" in (text := os.fsdecode(source)) or not text:
        raise LcnetError(f"expected the path or the name of a net, such as maia-1500; found {source!r:.60}")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    with located(text):
        if path.exists() and not path.is_dir():
            return path, None
    if text.lower() == "starter":
        return STARTER, "starter"
    if entry := entries().get(text.lower()):
        if not entry.path.is_file():
            _download(entry)
        return entry.path, entry.name
    if path.is_dir() or path.name != text:
        return path, None  # Reading it tells what is wrong.
    raise LcnetError(f"{text}: No such file, and no such net among those that `lcnet fetch` lists{_suggestion(text)}")


def _suggestion(text: str) -> str:
    from difflib import get_close_matches

    matches = get_close_matches(text.lower().partition(".")[0], entries(), n=1, cutoff=0.7)
    return f" (the closest name is {matches[0]})" if matches else ""


def _verify(path: Path, entry: Entry) -> None:
    """That the file is whole, which its compression's checksum shows, and that it is this net if the hash is known."""
    content = read_content(path)[1]
    if entry.sha256 and (found := hashlib.sha256(content.getvalue()).hexdigest()) != entry.sha256:
        raise LcnetError(f"the file is incomplete or not this net: expected SHA-256 {entry.sha256}, found {found}")


def _download(entry: Entry) -> None:
    with located(f"cannot make the cache folder {entry.path.parent} (LCNET_CACHE sets another)"):
        entry.path.parent.mkdir(parents=True, exist_ok=True)
    _log.warning("lcnet: downloading %s by %s (licence: %s)", entry.name, entry.credit, entry.license or "none stated")
    with write_atomically(entry.path) as file, located(f"cannot download {entry.name} from {entry.url}"):
        _receive(entry, file)
        file.flush()
        _verify(Path(file.name), entry)


def _receive(entry: Entry, file: BinaryIO) -> None:
    import pooch
    from requests import exceptions

    sink = _Sink(file, entry.name)
    try:
        with sink.bar:
            sink.bar.show(entry.name)
            pooch.HTTPDownloader(sink, _CHUNK_BYTES, timeout=TIMEOUT)(entry.url, sink, None)
    except exceptions.HTTPError as error:
        raise LcnetError(f"the server answered {str(error).partition(' for url')[0]}") from None
    except exceptions.RequestException as error:
        cause: BaseException = error
        while cause.__context__:  # Only the innermost says in a few words what happened.
            cause = cause.__context__
        what = f"the download is incomplete after {file.tell():,} bytes" if file.tell() else "there is no connection"
        raise LcnetError(f"{what} ({getattr(cause, 'strerror', None) or cause})") from None


class _Sink:
    """Both the file and the progress bar that pooch's downloader asks for. It sets `total`."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        from lcnet.progress import Bar

        self.total, self.bar, self._file, self._name = 0, Bar(is_download=True), file, name

    def write(self, chunk: bytes) -> None:
        check_size(max(self.total, self._file.tell()), MAX_BYTES)
        self._file.write(chunk)
        self.bar.show(self._name, self._file.tell(), self.total or None)

    def _ignore(self, *_: object) -> None:
        """pooch counts whole chunks, whereas `write` knows the bytes."""

    flush = update = reset = close = _ignore
