from collections.abc import Callable
from dataclasses import dataclass

from tandem import _native
from tandem.tables import Rows, Table


@dataclass(repr=False)
class Comparison(Table):
    """The second side's speed over the first's, with its 95% interval."""

    speed_up: float
    low: float
    high: float
    pairs: int
    verdict: str

    def rows(self) -> Rows:
        return [
            ("speed-up", f"{self.speed_up:.3f}x ({self.low:.3f} to {self.high:.3f})"),
            ("pairs", self.pairs),
            ("verdict", self.verdict),
        ]


def compare(
    first: Callable[[], object], second: Callable[[], object], seconds: float = 60
) -> Comparison:
    """After a warm-up, the two take turns. On a GPU, each must wait for its work."""

    def without_result(side: Callable[[], object]) -> Callable[[], None]:
        def call() -> None:
            side()

        return call

    return Comparison(*_native.compare(without_result(first), without_result(second), seconds))
