"""The `streamdbn` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys
import threading


def main() -> None:
    # Nothing here multiplies large matrices, and idle BLAS threads would spin on the other cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    status = _run()
    if threading.active_count() > 1:
        # Faust's consumer thread may be stuck on a dead broker, and can crash an interpreter that is shutting down.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def _run() -> int:
    from streamdbn.cli.commands import app
    from streamdbn.cli.logs import log
    from streamdbn.errors import BrokerError, StreamDBNError

    try:
        app()
    except SystemExit as ending:
        return int(ending.code or 0)
    except StreamDBNError as error:
        log.error("%s", error)
        return 1 if isinstance(error, BrokerError) else 2
    except Exception:
        log.exception("This is a fault in streamdbn. Please report it.")
        return 1
    return 0
