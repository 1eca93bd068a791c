"""The columns of a slice's row of results."""

from streamdbn.config import Config
from streamdbn.config.alerts import Subject
from streamdbn.config.forecasts import EXPECTED, PREDICTED


class ResultColumns:
    """The numbers of a posterior record, in its order; those that only alerts need; any smoothed ones."""

    def __init__(self, config: Config) -> None:
        self.columns = {path: column for column, path in enumerate(config.numbers)}
        self.posterior_width = self.columns["log_likelihood",]
        self.width = len(self.columns)
        self.watched: dict[str, int] = {}  # by alert; a probability is followed by its complement
        self.own: dict[str, int] = {}  # the first column of each alert that has its numbers worked out for it
        for name, alert in config.alerts.items():
            self._watch(name, alert.subject)
        # By sensor: the first of EXPECTED, and whether it is stuck
        self.expected = {name: self._published_or_new(name, *EXPECTED) for name in config.explained}
        self.stuck = {name: self._published_or_new(name, "stuck") for name in config.scored}
        self.smoothed = self._add(self.posterior_width if config.smooth else 0)

    def _add(self, count: int) -> int:
        first = self.width
        self.width += count
        return first

    def _published_or_new(self, sensor: str, *keys: str) -> int:
        path = ("expected", sensor, keys[0])
        return self.columns[path] if path in self.columns else self._add(len(keys))

    def _watch(self, name: str, subject: Subject) -> None:
        if subject.path:
            self.watched[name] = self.columns[subject.path]
        elif subject.kind == "probability":
            self.own[name] = self._add(2)
            self.watched[name] = self.own[name]
        elif subject.kind == "value":
            self.own[name] = self._add(len(PREDICTED))
            self.watched[name] = self.own[name] + PREDICTED.index(subject.statistic)
