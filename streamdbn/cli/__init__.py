"""The `streamdbn` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys


def main() -> None:
    # Nothing here multiplies large matrices, and idle BLAS threads would spin on the other cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from streamdbn.cli.commands import app
    from streamdbn.errors import BrokerError, StreamDBNError

    try:
        app()
    except StreamDBNError as error:
        from streamdbn.cli.logs import report_failure

        report_failure(str(error))
        sys.exit(1 if isinstance(error, BrokerError) else 2)
