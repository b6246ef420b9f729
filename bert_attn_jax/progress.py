"""Progress on standard error: a bar in a terminal or notebook, a line now and then in a log."""

import datetime
import sys
import time
from typing import Self

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 15.0


class Progress:
    """Counts towards `total`, in any measure. The rate shown is that of `unit`.

    With `delay`, work that ends within that many seconds shows nothing.
    """

    def __init__(
        self,
        title: str,
        total: float | None,
        *,
        unit: str = "steps",
        done: float = 0,
        enabled: bool = True,
        delay: float = 0,
    ) -> None:
        self._title, self._total, self._unit, self._enabled = title, total, unit, enabled
        self._done = self._done_before = done
        self._units = 0.0
        self._remark = ""
        self._delay = delay
        self._started = self._last_line = time.monotonic()
        self._bar = None
        if enabled and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            share = " {percentage:3.0f}%|{bar}| {elapsed}<{remaining}" if total else " {elapsed}"
            self._bar = tqdm(
                desc=title,
                total=total,
                initial=done,
                delay=delay,
                smoothing=0.05,
                dynamic_ncols=True,
                bar_format="{desc}" + share + "{postfix}",
            )
        elif not delay:
            self._write_line()

    def advance(self, amount: float = 1, units: float | None = None, remark: str = "") -> None:
        self._done += amount
        self._units += amount if units is None else units
        self._remark = remark or self._remark
        if self._bar is not None:
            self._bar.set_postfix_str(", ".join(self._details()), refresh=False)
            left = self._bar.total - self._bar.n if self._total else amount
            self._bar.update(max(0, min(amount, left)))
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._write_line()

    def pass_over(self, amount: float) -> None:
        """Counts work that was done elsewhere, and so says nothing about the pace."""
        self._done += amount
        self._done_before += amount
        if self._bar is not None and self._total:
            self._bar.total = max(self._bar.total - amount, self._bar.n, 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None and self._total:
            self._done = self._total
        if self._bar is not None:
            if error is None and self._total:
                self._bar.n = self._bar.total
            self._bar.close()
        elif error is None and time.monotonic() - self._started >= self._delay:
            self._write_line()

    def _details(self) -> list[str]:
        rate = self._units / max(time.monotonic() - self._started, 1e-9)
        speed = f"{rate:,.{0 if rate >= 10 else 2}f} {self._unit}/s" if self._units else ""
        return [part for part in (speed, self._remark) if part]

    def _write_line(self) -> None:
        self._last_line = time.monotonic()
        if not self._enabled:
            return
        parts = self._details()
        if self._total:
            parts.insert(0, f"{min(self._done / self._total, 1):.0%}")
            if self._done_before < self._done < self._total:
                pace = (self._last_line - self._started) / (self._done - self._done_before)
                left = datetime.timedelta(seconds=round(pace * (self._total - self._done)))
                parts.append(f"{left} left")
        sys.stderr.write(f"{self._title}: {', '.join(parts) or 'started'}\n")
        sys.stderr.flush()
