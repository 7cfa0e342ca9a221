"""Small projects, and running commands in them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CC = [sys.executable, "-m", "loopwright", "cc"]
CLANG = shutil.which("clang") or shutil.which("clang-19")
needs_clang = pytest.mark.skipif(not CLANG, reason="no clang")

# It is C89, and quick to optimise.
KERNEL = """\
#include "side.h"
double a[SIDE][SIDE], b[SIDE][SIDE];
void work(void)
{
    int i, j, unused;
    for (i = 0; i < SIDE; i++)
        for (j = 0; j < SIDE; j++)
            b[i][j] += (a[i][j] + i) / (j + 1.5);
}
int line(void) { return __LINE__; }
const char *file(void) { return __FILE__; }
"""
MAIN = """\
#include <stdio.h>
#include <sys/stat.h>
#include "side.h"
extern double b[SIDE][SIDE];
void work(void);
int line(void);
const char *file(void);
int main(void)
{
    struct stat tasks;
    work();
    stat("/proc/self/task", &tasks);
    printf("%.17g %.17g %s:%d\\n", b[3][4], b[SIDE - 1][9], file(), line());
    return (int)tasks.st_nlink - 2;
}
"""
FILES = {"my src/side.h": "#define SIDE 900\n", "my src/work.c": KERNEL, "my src/main.c": MAIN}
WORK, DRIVER = "my src/work.c", "my src/main.c"
PRINTED = f"{3 / 5.5:.17g} {899 / 10.5:.17g} my src/work.c:10\n"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=120, **options)


def succeed(*words):
    done = run(*words)
    assert done.returncode == 0, done.stderr
    return done


def threads_of(program):
    """How many `MAIN` had at its end, once it has printed the right values."""
    done = run(program, env={**os.environ, "OMP_NUM_THREADS": "3"})
    assert done.stdout == PRINTED
    return done.returncode
