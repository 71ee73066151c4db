"""The registry of file formats, and the verbs that work on all of them.

A format is a `Reader` or a function that loads a `Table`, usually a `Writer`, and a line in each table below.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol, TypeVar

from pyproj import CRS

from pointsmith.errors import PointsmithError
from pointsmith.io import arrays, e57, las, meshes, pcd, ply, sweeps, text
from pointsmith.io.checks import reading
from pointsmith.io.cloud import Cloud
from pointsmith.io.colour import channels_of, white_of
from pointsmith.io.columns import Job
from pointsmith.io.output import AnyPath, Seal, atomic
from pointsmith.io.table import TableReader

CHUNK_SIZE = 1_000_000

T = TypeVar("T")
log = logging.getLogger(__name__)


class Reader(Protocol):
    """Made from a file's name. Making one refuses whatever damage is cheap to find."""

    name: str
    format: str
    count: int
    fields: list[str]
    #: False if making it loaded the whole file.
    streams: bool

    @property
    def crs(self) -> CRS | None: ...

    def chunks(self, wanted: Callable[[str], bool] | None, size: int) -> Iterator[Cloud]:
        """At least one cloud. When `wanted` is None, they carry all that is needed to write them back."""


class Writer(Protocol):
    """Made from the first chunk and a `Job`. Making one writes nothing."""

    #: What will differ from the source, a line each.
    notes: list[str]

    def write(self, chunks: Iterable[Cloud], stream: BinaryIO) -> None: ...


_LOADERS = {
    ".pcd": pcd.load,
    ".e57": e57.load,
    **dict.fromkeys(text.SUFFIXES, text.load),
    ".npy": arrays.load_npy,
    ".npz": arrays.load_npz,
    ".bin": sweeps.load,
    **meshes.LOADERS,
}
READERS: dict[str, Callable[[str], Reader]] = {
    ".las": las.Reader,
    ".laz": las.Reader,
    **{suffix: partial(TableReader, load) for suffix, load in _LOADERS.items()},
}
WRITERS: dict[str, Callable[[Cloud, Job], Writer]] = {
    ".las": las.Writer,
    ".laz": las.Writer,
    ".ply": ply.Writer,
    ".pcd": pcd.Writer,
    **dict.fromkeys(text.SUFFIXES, text.Writer),
    ".npz": arrays.Writer,
}
#: Files of many other kinds have these suffixes too, so in a folder their contents decide.
_SNIFFERS: dict[str, Callable[[Path], bool]] = {
    **dict.fromkeys((".txt", ".csv", ".tsv", ".asc"), text.holds_points),
    **dict.fromkeys((".npy", ".npz"), arrays.holds_points),
    ".bin": sweeps.holds_points,
}


def read(path: AnyPath) -> Cloud:
    """Read a whole file."""
    reader = open_reader(path)
    (cloud,) = reader.chunks(None, max(reader.count, 1))
    return cloud


def read_chunks(
    path: AnyPath, fields: Iterable[str] | Callable[[str], bool] | None = None, size: int = CHUNK_SIZE
) -> Iterator[Cloud]:
    """Read `size` points at a time. `fields` keeps only those named, or those that it accepts."""
    if size < 1:
        raise PointsmithError(f"a chunk needs at least one point, not {size}.")
    if fields is not None and not callable(fields):
        fields = frozenset([fields] if isinstance(fields, str) else fields).__contains__
    return open_reader(path).chunks(fields, size)


def count_points(path: AnyPath) -> int:
    """The number of points. That of LAS and LAZ comes from the header, checked against the file's size."""
    return open_reader(path).count


def write(cloud: Cloud, path: AnyPath, *, seal: Seal | None = None) -> None:
    """Write a cloud in the format that the suffix names, replacing any file that is there.

    Whatever the format cannot hold is logged as a warning. `seal` is shown the file just before it gets its name.
    """
    writer = writer_for(path)(cloud, Job(str(path), len(cloud), lambda: white_of(channels_of(cloud))))
    save(writer, [cloud], path, seal)
    for note in writer.notes:
        log.warning("%s: %s", path, note)


def is_cloud(path: Path) -> bool:
    """Whether this is the name of a cloud."""
    return path.suffix.lower() in READERS


def holds_cloud(path: Path) -> bool:
    """Whether a file found in a folder is a cloud. One that cannot be opened counts, so that it is reported."""
    sniff = _SNIFFERS.get(path.suffix.lower())
    try:
        return is_cloud(path) and (sniff is None or (path.is_file() and sniff(path)))
    except OSError:
        return True


def writable_name(path: Path) -> Path:
    """The name of a copy. A format that is only read becomes one that holds all of its fields."""
    suffix = path.suffix.lower()
    return (
        path if suffix in WRITERS or suffix not in READERS else path.with_suffix(".npz" if suffix == ".npy" else ".ply")
    )


def open_reader(path: AnyPath) -> Reader:
    with reading(str(path)):
        if not Path(path).is_file():
            problem = "is not a file" if Path(path).exists() else "does not exist"
            raise PointsmithError(f"{path} {problem}.")
    return _by_suffix(READERS, path, "read")(str(path))


def writer_for(path: AnyPath) -> Callable[[Cloud, Job], Writer]:
    return _by_suffix(WRITERS, path, "write")


def save(writer: Writer, chunks: Iterable[Cloud], path: AnyPath, seal: Seal | None = None) -> None:
    with atomic(path) as temporary:
        with temporary.open("wb") as stream:
            writer.write(chunks, stream)
        if seal:
            seal(temporary)


def _by_suffix(table: Mapping[str, T], path: AnyPath, verb: str) -> T:
    suffix = Path(path).suffix.lower()
    if suffix not in table:
        raise PointsmithError(f"cannot {verb} {path}: its name must end in one of {' '.join(table)}.")
    return table[suffix]
