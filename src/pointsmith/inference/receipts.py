"""What each output in a folder was made from, so that a job that is run again can tell which are up to date."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pointsmith.errors import PointsmithError
from pointsmith.inference.options import PredictOptions
from pointsmith.inference.outcomes import Outcome
from pointsmith.io import Cloud, atomic, count_points
from pointsmith.io.checks import reading

_FOLDER = ".pointsmith"


class Receipt(BaseModel):
    origin: dict[str, str]
    """The digests of the input, the model and the options."""
    output: str
    """Its digest."""
    outcome: Outcome


@dataclass(frozen=True)
class Receipts:
    """A file for each output, so that workers on many machines need not take turns."""

    folder: Path
    model: str
    """Its digest."""
    options: PredictOptions

    def origin(self, source: str) -> dict[str, str]:
        """`source` is the input's digest. A time would not serve: a copy changes it, and some edits do not."""
        options = {name: value for name, value in asdict(self.options).items() if name != "force"}
        return {"input": source, "model": self.model, "options": digest(json.dumps(options).encode())}

    def path(self, target: Path) -> Path:
        return self.folder / _FOLDER / f"{digest(os.fsencode(target.relative_to(self.folder).as_posix()))[:32]}.json"

    def read(self, target: Path) -> Receipt | None:
        try:
            return Receipt.model_validate(json.loads(self.path(target).read_bytes()))
        except (OSError, ValueError, ValidationError):
            return None

    def write(self, target: Path, origin: dict[str, str], outcome: Outcome, finished: Path) -> None:
        """Call it before `finished` is renamed to `target`, so that no moment leaves an output without its receipt."""
        receipt = Receipt(origin=origin, output=file_digest(finished), outcome=outcome)
        with atomic(self.path(target)) as temporary:
            temporary.write_text(json.dumps(receipt.model_dump()), encoding="ascii")

    def discard(self, targets: Iterable[Path]) -> None:
        with suppress(OSError):  # another job's receipts keep the folder
            for target in targets:
                self.path(target).unlink(missing_ok=True)
            (self.folder / _FOLDER).rmdir()


def up_to_date(
    target: Path, receipts: Receipts | None, source: Callable[[], str], overwrite: bool, resume: bool
) -> Receipt | None:
    """The receipt of an output that can stay, or None if it may be written. Any other output is refused.

    `source` gives the input's digest.
    """
    if not target.exists() or (overwrite and not resume):
        return None
    receipt = receipts.read(target) if receipts else None
    if receipts and receipt and receipt.output == file_digest(target):
        try:
            origin = receipts.origin(source())
        except PointsmithError:
            return None  # it will fail in its turn, and leave the output alone
        differing = [name for name in origin if origin[name] != receipt.origin.get(name)]
        if not differing:
            return receipt
        if not resume:
            raise PointsmithError(
                f"{target} already exists, and was not made from the same {' or '.join(differing)}. "
                "Pass --resume to replace the outputs that are out of date, or --overwrite to replace all."
            )
    elif not (overwrite or (resume and receipt and _is_damaged(target))):
        if receipt:
            raise PointsmithError(
                f"{target} has changed since it was written. Move it away, or pass --overwrite to replace it, "
                "with --resume to skip the outputs that are up to date."
            )
        raise PointsmithError(f"{target} already exists. Pass --overwrite to replace it.")
    return None


def _is_damaged(path: Path) -> bool:
    """A changed output that still opens may hold someone's corrections."""
    try:
        count_points(path)
    except PointsmithError:
        return True
    return False


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def cloud_digest(cloud: Cloud) -> str:
    """For an input that is not one whole file."""
    return digest(b"".join(values.tobytes() for values in (cloud.xyz, *cloud.fields.values())))


def file_digest(path: Path) -> str:
    with reading(str(path)), path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
