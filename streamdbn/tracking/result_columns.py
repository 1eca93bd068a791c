"""The columns of a slice's row of results."""

from streamdbn.config import Config


class ResultColumns:
    """The numbers of a posterior record, in its order; a pair for each alert on a probability; any smoothed ones."""

    def __init__(self, config: Config) -> None:
        self.columns = {path: column for column, path in enumerate(config.numbers)}
        self.probabilities = self.columns["log_likelihood",]
        self.watched: dict[str, int] = {}  # by alert; a probability is followed by its complement
        self.smoothed = len(self.columns)
        for name, alert in config.alerts.items():
            if alert.subject.kind == "probability":
                self.watched[name] = self.smoothed
                self.smoothed += 2
            elif alert.subject.path:
                self.watched[name] = self.columns[alert.subject.path]
        self.width = self.smoothed + self.probabilities * bool(config.smooth)
