"""What a call of a compiled kernel costs on arrays so small that the loops cost nothing."""

import itertools
import timeit

import numpy as np

import loopwright as lw


@lw.kernel
def gemm(C: lw.f64[:, :], A: lw.f64[:, :], B: lw.f64[:, :], alpha: float):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += alpha * A[i, k] * B[k, j]


def main():
    compiled = lw.Schedule(gemm).compile()
    C, A, B = (np.ones((2, 2)) for _ in range(3))
    transposed = C.T, A.T, B.T
    taller = itertools.cycle([np.ones((rows, 2)) for rows in range(2, 6)])
    calls = {
        "contiguous": lambda: compiled(C, A, B, 2.0),
        "by keyword": lambda: compiled(C, A, B=B, alpha=2.0),
        "transposed": lambda: compiled(*transposed, 2.0),
        "a new shape each time": lambda: compiled(C, next(taller), B, 2.0),
    }
    for title, call in calls.items():
        seconds = min(timeit.repeat(call, number=2000, repeat=5)) / 2000
        print(f"{title:22}{seconds * 1e6:6.1f} µs")


if __name__ == "__main__":
    main()
