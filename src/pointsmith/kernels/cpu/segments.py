"""Reductions over runs of consecutive rows, which is all that pooling is once rows are in Z order."""

import numpy as np

from pointsmith.kernels.cpu.jit import kernel
from pointsmith.kernels.cpu.runtime import Floats, Ints, empty, in_parallel

_STEP = 2048


@kernel
def _reduce(first: int, last: int, x: Floats, starts: Ints, largest: bool, out: Floats) -> None:
    for run in range(np.uintp(first), np.uintp(last)):
        for c in range(x.shape[1]):
            out[run, c] = x[starts[run], c]
        for row in range(np.uintp(starts[run] + 1), np.uintp(starts[np.intp(run) + 1])):
            if largest:
                for c in range(x.shape[1]):
                    out[run, c] = np.maximum(out[run, c], x[row, c])
            else:
                for c in range(x.shape[1]):
                    out[run, c] += x[row, c]


@kernel
def _share_among_maxima(first: int, last: int, x: Floats, starts: Ints, top: Floats, grad: Floats, out: Floats) -> None:
    shares = np.empty(x.shape[1], np.float32)
    for run in range(np.uintp(first), np.uintp(last)):
        rows = range(np.uintp(starts[run]), np.uintp(starts[np.intp(run) + 1]))
        shares[:] = 0
        for row in rows:
            for c in range(x.shape[1]):
                shares[c] += np.float32(x[row, c] == top[run, c])
        for c in range(x.shape[1]):
            shares[c] = grad[run, c] / shares[c]
        for row in rows:
            for c in range(x.shape[1]):
                out[row, c] = shares[c] * np.float32(x[row, c] == top[run, c])


@kernel
def _spread(first: int, last: int, x: Floats, starts: Ints, addend: Floats, out: Floats) -> None:
    for run in range(np.uintp(first), np.uintp(last)):
        for row in range(np.uintp(starts[run]), np.uintp(starts[np.intp(run) + 1])):
            for c in range(x.shape[1]):
                out[row, c] = x[run, c] + addend[row, c] if addend.size else x[run, c]


def spread(x: Floats, starts: Ints, addend: Floats | None) -> Floats:
    """Each run's row, copied to its members and added to theirs."""
    out = empty(starts[-1], x.shape[1])
    in_parallel(_spread, len(x), _STEP, x, starts, x[:0] if addend is None else addend, out)
    return out


def reduce(x: Floats, starts: Ints, *, largest: bool) -> Floats:
    """The maximum or the sum of each run. No run is empty."""
    out = empty(len(starts) - 1, x.shape[1])
    in_parallel(_reduce, len(out), _STEP, x, starts, largest, out)
    return out


def maximum_backward(x: Floats, starts: Ints, top: Floats, grad: Floats) -> Floats:
    out = empty(*x.shape)
    in_parallel(_share_among_maxima, len(top), _STEP, x, starts, top, grad, out)
    return out
