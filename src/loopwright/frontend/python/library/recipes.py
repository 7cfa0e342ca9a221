"""NumPy functions in plain Python, which kernels inline. `composed.py` says what each takes."""

from typing import Any

import numpy as np

_LOG_OF_TWO = float(np.log(2))


def cross(a: Any, b: Any) -> Any:
    ax, ay, az = a[..., 0:1], a[..., 1:2], a[..., 2:3]
    bx, by, bz = b[..., 0:1], b[..., 1:2], b[..., 2:3]
    return np.concatenate((ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx), axis=-1)


def convolve(a: Any, v: Any, first: Any, count: Any) -> Any:
    """So many cells of the whole convolution, from the `first` on. `v` is the shorter."""
    out = np.zeros(count, (a[:1] * v[:1]).dtype)
    for j in range(len(v)):
        for i in range(max(j - first, 0), min(len(a) + j - first, count)):
            out[i] += a[first + i - j] * v[j]
    return out


def sinc(x: Any) -> Any:
    angle = np.pi * np.where(x == 0, 1e-20, x)
    return np.sin(angle) / angle


def logaddexp(x: Any, y: Any) -> Any:
    larger = np.maximum(x, y)
    return larger + np.where(x == y, _LOG_OF_TWO, np.log1p(np.exp(-np.abs(x - y))))


def trapezoid(y: Any, widths: Any) -> Any:
    return np.sum(widths * ((y[1:] + y[:-1]) / 2))


def corrcoef(covariances: Any) -> Any:
    spread = np.sqrt(np.diag(covariances))
    return np.clip(covariances / spread[:, None] / spread, -1, 1)


def delete(a: Any, places: Any) -> Any:
    keep = np.ones(len(a), np.bool_)
    keep[places] = False
    return a[keep]


def det(matrix: Any) -> Any:
    """By elimination, with the largest pivot of each column. Their product might overflow."""
    a, sign, logarithm = matrix.copy(), np.float64(1), np.float64(0)
    for k in range(len(a)):
        row = k + np.argmax(np.abs(a[k:, k]))
        for j in range(k, len(a)):
            a[k, j], a[row, j] = a[row, j], a[k, j]
        sign *= np.sign(a[k, k] if row == k else -a[k, k])
        logarithm += np.log(np.abs(a[k, k]))
        if a[k, k] != 0:
            for i in range(k + 1, len(a)):
                share = a[i, k] / a[k, k]
                for j in range(k + 1, len(a)):
                    a[i, j] -= share * a[k, j]
    return sign * np.exp(logarithm)
