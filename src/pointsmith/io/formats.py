"""The registry of file formats, and the verbs that work on all of them.

A format is a `Reader`, usually a `Writer`, and a line in each table below.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Protocol, TypeVar

from numpy.typing import ArrayLike
from pyproj import CRS

from pointsmith.errors import PointsmithError
from pointsmith.io import las
from pointsmith.io.cloud import Array, Cloud
from pointsmith.io.output import AnyPath, atomic, check_output

CHUNK_SIZE = 1_000_000
#: One compressed chunk of a usual LAZ file: fewer points would take as long to read.
_SAMPLE_SIZE = 50_000

T = TypeVar("T")


class Reader(Protocol):
    """Made from a file's name. Making one refuses whatever damage is cheap to find."""

    format: str
    count: int
    fields: list[str]

    @property
    def crs(self) -> CRS | None: ...

    def chunks(self, wanted: Callable[[str], bool] | None, size: int) -> Iterator[Cloud]:
        """At least one cloud. When `wanted` is None, they carry all that is needed to write them back."""


class Writer(Protocol):
    """Made from the first chunk, the target's name and the class codes to come. Making one writes nothing."""

    #: What will differ from the source, a line each.
    notes: list[str]

    def write(self, chunks: Iterable[Cloud], stream: BinaryIO) -> None: ...


READERS: dict[str, Callable[[str], Reader]] = {".las": las.Reader, ".laz": las.Reader}
WRITERS: dict[str, Callable[[Cloud, str, list[int]], Writer]] = {".las": las.Writer, ".laz": las.Writer}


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
    """The number of points in the header, checked against the file's size."""
    return open_reader(path).count


def write(cloud: Cloud, path: AnyPath) -> None:
    """Write a cloud in the format that the suffix names, replacing any file that is there."""
    _save(_writer(cloud, path, ()), [cloud], path)


def check_relabel(source: AnyPath, target: AnyPath, codes: Iterable[int]) -> list[str]:
    """Raise if `relabel` cannot work; otherwise say what it will change besides the classes."""
    return _relabel_writer(source, target, codes).notes


def relabel(
    source: AnyPath, target: AnyPath, codes: Iterable[int], choose: Callable[[slice, Array], ArrayLike]
) -> None:
    """Copy a file a chunk at a time, with the classes `choose(rows, present)`: of `codes`, or present."""

    def relabelled() -> Iterator[Cloud]:
        start = 0
        for chunk in read_chunks(source, size=CHUNK_SIZE):
            rows = slice(start, start := start + len(chunk))
            yield chunk.with_fields(classification=choose(rows, chunk["classification"].copy()))

    _save(_relabel_writer(source, target, codes), relabelled(), target)


def is_cloud(path: Path) -> bool:
    return path.suffix.lower() in READERS


def open_reader(path: AnyPath) -> Reader:
    try:
        if not Path(path).is_file():
            problem = "is not a file" if Path(path).exists() else "does not exist"
            raise PointsmithError(f"{path} {problem}.")
    except OSError as error:
        raise PointsmithError(f"cannot read {path}: {error.strerror}.") from error
    return _by_suffix(READERS, path, "read")(str(path))


def _writer(first: Cloud, path: AnyPath, codes: Iterable[int]) -> Writer:
    return _by_suffix(WRITERS, path, "write")(first, str(path), list(codes))


def _relabel_writer(source: AnyPath, target: AnyPath, codes: Iterable[int]) -> Writer:
    check_output(target, [source], overwrite=True)
    return _writer(next(read_chunks(source, size=_SAMPLE_SIZE)), target, codes)


def _save(writer: Writer, chunks: Iterable[Cloud], path: AnyPath) -> None:
    with atomic(path) as temporary, temporary.open("wb") as stream:
        writer.write(chunks, stream)


def _by_suffix(table: Mapping[str, T], path: AnyPath, verb: str) -> T:
    suffix = Path(path).suffix.lower()
    if suffix not in table:
        raise PointsmithError(f"cannot {verb} {path}: its name must end in {' or '.join(table)}.")
    return table[suffix]
