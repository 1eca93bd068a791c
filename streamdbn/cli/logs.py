"""Logs go to standard error, as text or JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

log = logging.getLogger("streamdbn")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        return json.dumps(entry | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {}))


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return level + super().format(record)


class _Stderr(logging.Handler):
    """Looks the stream up each time, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def start_logging(style: str = "plain", verbose: bool = False) -> None:
    """The Kafka clients log each retry, so they are heard only if `verbose`; and never at DEBUG, which shows logins."""
    handler = _Stderr()
    handler.setFormatter(
        {"plain": _Plain(), "json": _Json()}.get(style) or logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(level=logging.INFO if verbose else logging.CRITICAL + 1, handlers=[handler], force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    # Faust's services log under the name of the module that subclasses them.
    for module in ("hooks", "table"):
        logging.getLogger(f"streamdbn.worker.kafka.{module}").setLevel(logging.getLogger().level)
