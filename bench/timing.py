"""Times a call on the host."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable


def median_ms(run: Callable[[], object], seconds: float = 1) -> float:
    """Of at least three calls that fill `seconds`, after one that does not count."""
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    time.sleep(0.3)  # Idle workers spin for a while, and would slow whoever runs next.
    return statistics.median(times) * 1e3
