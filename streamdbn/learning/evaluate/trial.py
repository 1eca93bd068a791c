"""A config as `evaluate` runs it."""

from itertools import chain
from typing import Any

from streamdbn import limits
from streamdbn.config import Config
from streamdbn.errors import ConfigError
from streamdbn.files.attributes import AttributeTable
from streamdbn.files.parts import History
from streamdbn.files.playback import Progress
from streamdbn.learning.evaluate.backtest import Backtest, run_backtest
from streamdbn.learning.evaluate.labels import LabelColumn
from streamdbn.learning.evaluate.levels import candidates
from streamdbn.learning.evaluate.scoring import Answers
from streamdbn.learning.history.inputs import Joined
from streamdbn.learning.settings import Settings
from streamdbn.model import Model


class Trial:
    """Owns the changes to a config: every slice is published, and each alert is followed by other levels to try."""

    def __init__(
        self, settings: Settings, config: Config, withheld: list[str], labels: LabelColumn | None, try_levels: bool
    ) -> None:
        self.settings = settings
        self.config = config
        self.withheld = withheld
        self._labels = labels
        # The entries that run for each alert, its own first
        self.alerts = {
            name: [settings.data["alerts"][name], *(candidates(alert) if try_levels else ())]
            for name, alert in config.alerts.items()
            if alert.subject.kind != "silent"
        }
        if try_levels and not self.alerts:
            raise ConfigError("The config has no alert with levels to suggest. Add one under `alerts`.")
        if sum(map(len, self.alerts.values())) > limits.ALERTS:
            raise ConfigError(
                f"Trying other levels for {len(self.alerts)} alerts takes them past the limit of {limits.ALERTS}. "
                "Use a config with fewer alerts."
            )

    def answers(self, backtest: Backtest) -> Answers:
        firing = {}
        first = 0
        for name, entries in self.alerts.items():
            firing[name] = backtest.firing[:, first : first + len(entries)]
            first += len(entries)
        return Answers(backtest.values, firing, {name: entries[1:] for name, entries in self.alerts.items()})

    def run(self, model: Model, history: Any, progress: Progress) -> Backtest:
        alerts = {str(k): entry for k, entry in enumerate(chain.from_iterable(self.alerts.values()))}
        publish = {"variables": list(self.config.published), "expected": list(self.config.expected)}
        config = self.settings.config(model, publish=publish, alerts=alerts)
        return run_backtest(config, history, self.withheld, self._labels, progress)


def withheld_variables(config: Config, history: Any) -> list[str]:
    """A state that is published, forecast or watched would be no test of the model if the operator were told it."""
    if config.learn.labels is not None:
        try:
            return list(config.model.published(config.learn.labels, ConfigError))
        except ConfigError as error:
            raise ConfigError(f"learn.labels: {error}") from None
    forecasts = [*config.forecasts.values(), *(alert.subject.forecast for alert in config.alerts.values())]
    names = dict.fromkeys([*config.published, *(each.variable for each in forecasts if each)])
    known = _attributes(config, history)
    variables = [config.model.variables[name] for name in names if name not in known]
    return [variable.name for variable in variables if variable.discrete and not variable.regime]


def _attributes(config: Config, history: Any) -> set[str]:
    """The variables that a table of attributes supplies, as it will in production."""
    if not (isinstance(history, History | Joined) and history.tables.attributes):
        return set()
    fields = AttributeTable(history.tables.attributes, config.input).fields(config)
    return {name for own in fields.values() for name in own}
