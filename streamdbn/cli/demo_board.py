"""What the demo shows, and its score."""

from typing import Any

from rich.table import Table
from rich.text import Text

from streamdbn.simulation import Chunk, Simulation

_COLOURS = {"ok": "green", "worn": "yellow", "failed": "red"}
_SHADES = dict(zip(_COLOURS, "░▒█", strict=True))
_BAR = 20
_MOST_ROWS = 20


class Board:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._awaited: dict[tuple[str, int], dict[str, str]] = {}  # the true states behind each record in flight
        self._latest: dict[str, tuple[dict[str, Any], dict[str, str]]] = {}
        self._firing: dict[str, dict[str, str]] = {}  # by entity and alert: its first driver
        self._slices = 0
        self._received = 0
        self._right = 0
        self._raised = 0

    @property
    def complete(self) -> bool:
        return self._slices == len(self._simulation.numbers) and not self._awaited

    def sent(self, chunk: Chunk) -> None:
        self._slices += len(chunk.numbers)
        for truth in self._simulation.true_states(chunk):
            self._awaited[truth["entity"], truth["slice"]] = truth["states"]

    def received(self, record: dict[str, Any]) -> None:
        if truth := self._awaited.pop((record["entity"], record["slice"]), None):
            self._latest[record["entity"]] = record["posterior"], truth
            self._received += 1
            self._right += _likeliest(record["posterior"]["health"]) == truth["health"]

    def alerted(self, event: dict[str, Any]) -> None:
        own = self._firing.setdefault(event["entity"], {})
        if event["state"] == "firing":
            own[event["alert"]] = event["drivers"][0]["sensor"] if event["drivers"] else ""
            self._raised += 1
        else:
            own.pop(event["alert"], None)

    def table(self) -> Table:
        title = f"Simulated pump fleet, minute {self._slices} of {len(self._simulation.numbers)}"
        table = Table("pump", "░ok ▒worn █failed", "most likely", "truth", "alerts (driver)", title=title, box=None)
        for entity, (posterior, truth) in sorted(self._latest.copy().items())[:_MOST_ROWS]:
            health = posterior["health"]
            believed = _likeliest(health)
            verdict = Text(f"{believed:6} {health[believed]:4.0%}", _COLOURS[believed])
            table.add_row(
                entity,
                _bar(health),
                verdict,
                Text(truth["health"], _COLOURS[truth["health"]]),
                _alerts(self._firing.get(entity, {})),
            )
        return table

    def verdict(self) -> str:
        if not self._received:
            return "Stopped before any posterior arrived."
        return (
            f"The most likely health was the true state in {self._right:,} of {self._received:,} posteriors "
            f"({self._right / self._received:.1%}). The worker saw only the sensors. "
            f"Alerts raised: {self._raised:,}."
        )


def _likeliest(posterior: dict[str, float]) -> str:
    return max(posterior, key=posterior.__getitem__)


def _alerts(firing: dict[str, str]) -> Text:
    text = ", ".join(f"{alert} ({driver})" if driver else alert for alert, driver in firing.items())
    return Text(text, "bold red", no_wrap=True, overflow="ellipsis")


def _bar(health: dict[str, float]) -> Text:
    bar = Text()
    total = 0.0
    for state, probability in health.items():
        total += probability
        bar.append(_SHADES[state] * (round(total * _BAR) - len(bar)), _COLOURS[state])
    return bar
