"""C names for a program's names and for generated ones, and comments that stay comments."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from loopwright.ir.intrinsics import INTRINSICS, Formula, Library
from loopwright.ir.names import fresh

IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*", re.ASCII)

_KEYWORDS = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int long nullptr register restrict return short
    signed sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual
    union unsigned void volatile while defined
"""
# What the compilers and the included headers define as plain macros, and what the body calls.
_TAKEN = """
    linux unix i386 NULL NAN INFINITY MAXFLOAT math_errhandling free FD_SETSIZE
    NFDBITS WNOHANG WUNTRACED WSTOPPED WEXITED WCONTINUED WNOWAIT cblas_sgemm cblas_dgemm
    scipy_cblas_sgemm scipy_cblas_dgemm
"""
_TAKEN_FAMILIES = re.compile(
    r"_[A-Z_].*|omp_.*|u?int\d+_t|(FP|HUGE|MATH|EXIT)_[A-Z_]+\d*|[A-Z_\d]+_(MIN|MAX|WIDTH|ENDIAN)"
    r"|BYTE_ORDER|M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_[24]|[12]_PI|2_SQRTPI|SQRT2|SQRT1_2)"
)
# A variable may hide these, but a function may not be named after them.
_LIBRARY = re.compile(
    r"""main|abort|l?l?abs|l?l?div|exit|system|[ls]?rand(om)?|[demjlns]rand48|qsort|bsearch|p?select
    |(m|c|re|v)alloc|alloca|ato(f|i|l|ll)|[egs]etenv|[efg]cvt|r?index|b(copy|zero|cmp)|ffs|fork|puts
    |mem(cpy|move|set|cmp|chr)|str(n?(cpy|cat|cmp|dup|len)|r?chr|str|c?spn|to\w+)|\w*(print|scan)f
    |(is|to)(al(pha|num)|ascii|digit|lower|upper|space|normal|greater|less)|\w+_t|u(int|long|short)
    |([jy][01n]|gamma|drem|finite|significand|scalb(l?n)?|i?logb|ldexp|frexp|modf|nan|remquo|sincos
    |l?l?(rint|round)|exp10|fmin|fmax|isnan|isinf|isfinite|signbit|conj|c(abs|arg|real|imag|proj)
    |f(add|sub|mul|div|fma|sqrt)|d(add|sub|mul|div|fma|sqrt)(?=l)|f(max|min)imum(_mag)?(_num)?
    |next(up|down|toward)|roundeven|canonicalize|llogb|u?fromfpx?|(a?(sin|cos|tan)|atan2)pi|rsqrt
    |(pow|root|compound)n|powr|exp(2|10)m1|log(2|10)?p1|strfrom[dfl]
    |c(a?(sin|cos|tan)h?|exp|log|pow|sqrt))[fl]?|signgam|unreachable|fpclassify|call_once
    |is(zero|subnormal|signaling|canonical|eqsig|unordered|(greater|less)equal|lessgreater)
    |free_(aligned_)?sized|memalignment|atexit|(at_)?quick_exit|(init|set)state|realpath""",
    re.VERBOSE,
)
_LIBM = {
    form.name + suffix
    for entry in INTRINSICS.values()
    for form in entry.c.values()
    if isinstance(form, Library)
    for suffix in ("", "f", "l")
}
_RESERVED = {*_KEYWORDS.split(), *_TAKEN.split()}


def identifiers(text: str) -> set[str]:
    return set(IDENTIFIER.findall(text))


def is_reserved(name: str) -> bool:
    return name in _RESERVED or name in _LIBM or _TAKEN_FAMILIES.fullmatch(name) is not None


def legal(name: str) -> str:
    """`name` if C lets a variable have it, or else one like it."""
    plain = unicodedata.normalize("NFKD", name)
    spelt = "".join(map(_in_ascii, plain))
    spelt = re.sub(r"\W+", "_", spelt, flags=re.ASCII)
    if not spelt or spelt[0].isdigit() or re.match(r"_[A-Z_]|omp_", spelt):
        spelt = f"v{spelt}"
    return f"{spelt}_v" if is_reserved(spelt) else spelt


def _in_ascii(character: str) -> str:
    if character.isascii():
        return character
    title = unicodedata.name(character, "")
    return title.split()[-1].lower() if "LETTER" in title else ""


def function_name(name: str) -> str:
    """The name of a kernel's C function."""
    return f"{name}_kernel" if name in _LIBM or _LIBRARY.fullmatch(name) else legal(name)


def without_keywords(form: Formula) -> dict[str, str]:
    """Legal names for the operands of a formula, which a user may have chosen."""
    taken = identifiers(form.value) | set(form.operands)
    return {each: fresh(legal(each), taken - {each}) for each in form.operands}


def prefixes(taken: Iterable[str], first: int = 0) -> Iterator[str]:
    """Those with which none of the names starts, so that helpers can be named freely."""
    names = {f"{name.lower()}_" for name in taken if name.lower().startswith("lw")}
    candidates = (f"lw{number or ''}_" for number in count(first))
    return (each for each in candidates if not any(name.startswith(each) for name in names))


class Names:
    """Gives out C names, of which none hides another or one to `avoid`.

    The user's come first, so they are kept where C allows. Those that are `given` are spelled so.
    """

    def __init__(
        self,
        users: Iterable[str],
        avoid: Iterable[str] = (),
        given: Mapping[str, str] | None = None,
    ) -> None:
        self._avoided = frozenset(avoid)
        self._taken = set(self._avoided)
        # What has been the name of a variable in some scope, so that an outer one cannot have it.
        self._local: set[str] = set()
        self._given = dict(given or {})
        for name in sorted(dict.fromkeys(users), key=lambda n: legal(n) != n or n in self._taken):
            self.of(name)

    def of(self, name: str, wanted: str = "") -> str:
        if name not in self._given:
            self._given[name] = self.fresh(wanted or name)
        return self._given[name]

    def define(self, wanted: str) -> str:
        """A fresh name that can also stand in an affine function, where it means itself."""
        name = self.fresh(wanted)
        while name in self._given:
            name = self.fresh(wanted)
        self._given[name] = name
        return name

    def fresh(self, wanted: str) -> str:
        self._taken.add(name := self._free(wanted, self._taken | self._local))
        return name

    @contextlib.contextmanager
    def scoped(self, name: str, wanted: str) -> Iterator[str]:
        """A C name for `name`, which is free again afterwards."""
        outer = self._given.get(name)
        self._given[name] = spelt = self._free(wanted, self._taken)
        self._taken.add(spelt)
        self._local.add(spelt)
        yield spelt
        self._taken.remove(spelt)
        del self._given[name]
        self._given |= {name: outer} if outer else {}

    def _free(self, wanted: str, taken: set[str]) -> str:
        """Our own copy of the user's `n` is `n_`."""
        name = legal(wanted)
        return (
            f"{name}_" if name in self._avoided and f"{name}_" not in taken else fresh(name, taken)
        )


def comment_lines(text: str) -> list[str]:
    """`text` as a C comment, which nothing in it can end, nest or continue."""
    rows = [
        "".join(c if c.isprintable() else ascii(c)[1:-1] for c in row).rstrip()
        for row in text.splitlines()
    ]
    safe = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", row) for row in rows]
    if len(safe) == 1:
        return [f"/* {safe[0]} */"]
    return ["/*", *(f" * {row}".rstrip() for row in safe), " */"] if safe else []
