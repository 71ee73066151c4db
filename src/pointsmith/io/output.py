"""Outputs that destroy nothing, and that appear complete or not at all."""

import hashlib
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from pointsmith.errors import PointsmithError

AnyPath = str | os.PathLike[str]
Seal = Callable[[Path], object]
"""Shown a finished file just before it gets its name."""

_TEMPORARY = re.compile(r"\..*\.([0-9a-f]{8})-[0-9a-f]{8}\.part(\.[^.]*)?", re.DOTALL)


def check_output(path: AnyPath, inputs: Iterable[AnyPath] = (), overwrite: bool = False) -> None:
    """Refuse, before any work, an output that is an input, already exists or cannot be written."""
    check_outputs([Path(path)], inputs, overwrite)


def check_outputs(paths: Iterable[Path], inputs: Iterable[AnyPath], overwrite: bool) -> None:
    protected = {_identity(source): source for source in inputs}
    for path in paths:
        with _writing(path):
            identity = _identity(path)
            if identity in protected:
                raise PointsmithError(f"{path} would replace the input {protected[identity]}. Choose another output.")
            _check_place(path)
            if path.exists() and not overwrite:
                raise PointsmithError(f"{path} already exists. Pass --overwrite to replace it.")


@contextmanager
def atomic(path: AnyPath) -> Iterator[Path]:
    """Give a temporary path to write to, and rename it to `path` if the block succeeds."""
    path = Path(path)
    # Hidden, so that it is never found as an input; the suffix stays for writers that go by it.
    temporary = path.parent / f".{path.stem[:40]}.{_mark(path)}-{secrets.token_hex(4)}.part{path.suffix}"
    with _writing(path):
        _check_place(path)
        new_folders = list(takewhile(lambda folder: not folder.exists(), path.parents))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.touch(exist_ok=False)
            mode = temporary.stat().st_mode
            yield temporary
            # Some writers swap in a private file of their own.
            if temporary.stat().st_mode != mode:
                temporary.chmod(mode)
            # Without this, a power cut can leave the final name on an empty file.
            with temporary.open("rb+") as stream:
                os.fsync(stream.fileno())
            temporary.replace(path)
        except BaseException:
            with suppress(OSError):
                temporary.unlink(missing_ok=True)
                for folder in new_folders:
                    folder.rmdir()
            raise


def clear_leftovers(paths: Iterable[AnyPath]) -> None:
    """Delete what a killed run had written of these outputs. Another job's, in the same folder, stay."""
    marks = defaultdict(set)
    for path in map(Path, paths):
        marks[path.parent].add(_mark(path))
    for folder, own in marks.items():
        with suppress(OSError):
            for path in list(folder.iterdir()):
                if (found := _TEMPORARY.fullmatch(path.name)) and found[1] in own:
                    path.unlink(missing_ok=True)


def _mark(path: Path) -> str:
    """Tells an output's temporary files from those of one whose name only starts the same."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PointsmithError(f"cannot write {path}: {error.strerror or error}.") from error


def _check_place(path: Path) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not an ordinary file"
        raise PointsmithError(f"cannot write {path}: it is {kind}. Give a file name.")
    folder = next(folder for folder in path.parents if folder.exists())
    if not folder.is_dir():
        raise PointsmithError(f"cannot write {path}: {folder} is a file, not a folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PointsmithError(f"cannot write {path}: the folder {folder} is read-only.")


def _identity(path: AnyPath) -> object:
    """Equal for two names of one file, through links of either kind and in any letter case."""
    real = Path(os.path.realpath(path))
    with suppress(OSError):
        status = real.stat()
        if status.st_ino:  # Some network drives give every file 0.
            return status.st_dev, status.st_ino
    return real
