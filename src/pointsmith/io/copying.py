"""Copying a file into another of any format, as it is or with new labels. LAS and LAZ are streamed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pointsmith.errors import PointsmithError
from pointsmith.io import formats
from pointsmith.io.cloud import Array, Cloud
from pointsmith.io.colour import channels_of, white_of
from pointsmith.io.columns import Job, fits
from pointsmith.io.labels import CLASSIFICATION, UNLABELLED, codes_in, label_field, unlabelled_in
from pointsmith.io.names import COLOUR
from pointsmith.io.output import AnyPath, Seal, check_output

#: One compressed chunk of a usual LAZ file: fewer points would take as long to read.
_SAMPLE_SIZE = 50_000

#: From (rows, present codes, chunk) to the chunk's labels, or to those and the values of the further fields.
Chooser = Callable[[slice, Array, Cloud], ArrayLike | tuple[ArrayLike, Mapping[str, ArrayLike]]]


def convert(source: AnyPath, target: AnyPath, progress: Callable[[int, int], object] | None = None) -> list[str]:
    """Copy a file into the format that `target` names, and say what that changed, a line each.

    `progress` is told the points done, and the points in all.
    """
    copy = _Copy(source, target)

    def counted() -> Iterator[Cloud]:
        for rows, chunk in copy.chunks():
            yield chunk
            if progress:
                progress(rows.stop, copy.reader.count)

    return copy.save(counted(), {})


def check_relabel(
    source: AnyPath | formats.Reader,
    target: AnyPath,
    codes: Iterable[int],
    *,
    field: str | None = None,
    more: Mapping[str, DTypeLike] | None = None,
) -> list[str]:
    """Raise if `relabel` cannot work; otherwise say what it will change besides the labels."""
    return _Relabelling(_Copy(source, target), list(codes), field, more or {}).notes


def relabel(
    source: AnyPath | formats.Reader,
    target: AnyPath,
    codes: Iterable[int],
    choose: Chooser,
    *,
    field: str | None = None,
    more: Mapping[str, DTypeLike] | None = None,
    seal: Seal | None = None,
) -> list[str]:
    """Copy a file a chunk at a time with the labels `choose(rows, present, chunk)`, and say what else changed.

    The labels go to `field`, which is added if need be, or else to the file's own label field. `present` holds
    that field's codes, and UNLABELLED where it has none. Each label is one of `codes`, or what was present, or
    UNLABELLED, which leaves a point as it is.

    `more` gives the types of further fields, such as a confidence. `choose` then returns `(labels, {name: values})`.
    `seal` is shown the finished copy just before it gets its name.
    """
    job = _Relabelling(_Copy(source, target), list(codes), field, more or {})
    chunks = (job.apply(chunk, choose(rows, job.present(chunk), chunk)) for rows, chunk in job.copy.chunks())
    return job.copy.save(chunks, {job.field: job.codes}, seal)


class _Copy:
    def __init__(self, source: AnyPath | formats.Reader, target: AnyPath) -> None:
        self.writer_type, self.target = formats.writer_for(target), target
        check_output(target, [source if isinstance(source, str | PathLike) else source.name], overwrite=True)
        self.reader = reader = formats.open_reader(source) if isinstance(source, str | PathLike) else source

        @cache
        def white() -> int:
            chunks = reader.chunks(COLOUR.__contains__, formats.CHUNK_SIZE)
            return white_of(channel for chunk in chunks for channel in channels_of(chunk))

        self.white = white

    def chunks(self, size: int | None = None) -> Iterator[tuple[slice, Cloud]]:
        """A file that is in memory already comes whole, so that a writer can choose types from all its values."""
        start, size = 0, size or formats.CHUNK_SIZE
        for chunk in self.reader.chunks(None, size if self.reader.streams else max(self.reader.count, 1)):
            yield slice(start, start := start + len(chunk)), chunk

    def writer(self, first: Cloud, codes: Mapping[str, list[int]]) -> formats.Writer:
        return self.writer_type(first, Job(str(self.target), self.reader.count, self.white, codes))

    def save(self, chunks: Iterator[Cloud], codes: Mapping[str, list[int]], seal: Seal | None = None) -> list[str]:
        writer = self.writer(first := next(chunks), codes)
        chunks = chain([first], chunks)
        formats.save(writer, chunks, self.target, seal)
        return writer.notes


class _Relabelling:
    """Settles the label field and its type, and checks that the target can hold them."""

    def __init__(self, copy: _Copy, codes: list[int], field: str | None, more: Mapping[str, DTypeLike]) -> None:
        self.copy, self.codes, self.more = copy, codes, more
        _, first = next(copy.chunks(_SAMPLE_SIZE))
        if field is not None:
            self.field = first.field_named(field) or field
        elif copy.reader.streams:
            self.field = CLASSIFICATION
        else:
            # Class 0 of a `classification` would be read back as unlabelled.
            self.field = label_field(first, option="--field") or ("label" if 0 in codes else CLASSIFICATION)
        if not self.field or self.field in [first.field_named(name) or name for name in more]:
            raise PointsmithError(f"the labels of {copy.target} need a field of their own, not {self.field!r}.")

        self.is_new = self.field not in first.fields
        needed = np.array([*codes, unlabelled_in(self.field)] if self.is_new else codes, np.int64)
        self.dtype = np.dtype("u1") if self.is_new else first[self.field].dtype
        self.present(first)
        if not fits(needed, self.dtype):
            wide = next(kind for kind in ("u1", "i2", "i4", "i8") if fits(needed, np.dtype(kind)))
            self.dtype = np.promote_types(self.dtype, wide)
        blanks = {name: np.zeros(len(first), dtype) for name, dtype in more.items()}
        unchanged = self.apply(first, (np.full(len(first), UNLABELLED), blanks))
        self.notes = copy.writer(unchanged, {self.field: codes}).notes

    def present(self, chunk: Cloud) -> Array:
        return np.full(len(chunk), UNLABELLED) if self.is_new else codes_in(chunk, self.field)

    def apply(self, chunk: Cloud, chosen: ArrayLike | tuple[ArrayLike, Mapping[str, ArrayLike]]) -> Cloud:
        labels, others = chosen if isinstance(chosen, tuple) else (chosen, {})
        labels = np.asarray(labels)
        if not fits(labels[new := labels != UNLABELLED], self.dtype):
            raise PointsmithError(f"cannot write {self.copy.target}: a label is not among the codes that were stated.")
        old = np.full(len(chunk), unlabelled_in(self.field)) if self.is_new else chunk[self.field]
        values = old.astype(self.dtype)
        np.copyto(values.reshape(-1), labels, "unsafe", new)
        further = {name: np.asarray(others[name], dtype) for name, dtype in self.more.items()}
        return chunk.with_fields(**{self.field: values}, **further)
