"""Which code a team of the user's runs, as far as the file shows. Only speed depends on it."""

from collections import defaultdict

from loopwright.frontend.c.declarations import Declaration, Scanner
from loopwright.frontend.c.openmp import Construct, is_standalone, starts_team
from loopwright.frontend.c.tokens import OPENMP


class Callers:
    def __init__(self, scanner: Scanner) -> None:
        directives = [at for at, t in enumerate(scanner.tokens) if t.text.startswith(OPENMP)]
        self._teams = [
            range(at, scanner.body_end(at))
            for at in directives
            if starts_team(scanner.text(at)) and not is_standalone(scanner.text(at))
        ]
        # Work is shared there, or a barrier waits.
        self._meetings = [
            at
            for at in directives
            if (construct := Construct.of(scanner.text(at))).waits or "for" in construct
        ]
        self._calls: dict[str, list[tuple[Declaration, int]]] = defaultdict(list)
        for each in scanner.functions if directives else ():
            for at in (at for at in each.body or () if scanner.text(at + 1) == "("):
                self._calls[scanner.text(at)].append((each, at))
        self._known: dict[Declaration, bool] = {}

    def needs_team(self, span: range) -> bool:
        """Whether it has work-sharing for a team that starts outside it."""
        own = [each for each in self._teams if each.start in span]
        return any(at in span and not any(at in each for each in own) for at in self._meetings)

    def is_in_team(self, function: Declaration, at: int) -> bool:
        if function not in self._known:
            self._known[function], calls = False, self._calls[function.name]
            is_only_called_so = bool(calls) and all(self.is_in_team(*each) for each in calls)
            self._known[function] = is_only_called_so or self.needs_team(function.body or range(0))
        return self._known[function] or any(at in each for each in self._teams)
