"""Other levels for an alert, and the one of them that keeps within a budget of false alarms."""

from collections.abc import Iterator
from itertools import takewhile

from streamdbn.config.alerts import Alert
from streamdbn.learning.evaluate.scores import Scores

MOST_HEALTHY_SHARE = 0.1  # a level that is on for longer has few firings only because it seldom clears

# From the strictest to the loosest. Those of a life and a surprise are multiples of the alert's own level.
LEVELS = {
    "probability": (0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01),
    "life": (0.25, 0.4, 0.55, 0.7, 0.85, 1, 1.15, 1.3, 1.5, 1.75, 2, 2.5),
    "surprise": (16, 8, 6, 4, 3, 2, 1.5, 1.25, 1, 0.75, 0.5, 0.35, 0.25),
}


def candidates(alert: Alert) -> Iterator[dict[str, object]]:
    """The same alert at other levels, each with `clear` in the same proportion to `raise`. One on a value has none."""
    kind = alert.subject.kind
    unit = 1 if kind == "probability" else abs(alert.raise_at) or 1
    for level in LEVELS.get(kind, ()):
        raise_at = _rounded(level * unit)
        clear_at = _rounded(raise_at * alert.clear_at / alert.raise_at) if alert.raise_at > 0 else raise_at
        yield {"when": alert.when, "raise": raise_at, "clear": clear_at, "hold": alert.hold}


def _rounded(level: float) -> float:
    return float(f"{level:.3g}")


def suggest(tried: list[Scores], allowed: float) -> Scores | None:
    """The loosest level that keeps within the budget and does not stay on, as every stricter one does."""

    def acceptable(level: Scores) -> bool:
        if "events" in level:
            return bool(level["false_alarms"] <= allowed and (level["false_share"] or 0) <= MOST_HEALTHY_SHARE)
        return bool(level["firings"] <= allowed and level["firing_share"] <= MOST_HEALTHY_SHARE)

    within = list(takewhile(acceptable, tried))
    return within[-1] if within else None
