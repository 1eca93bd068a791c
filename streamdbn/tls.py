"""Which authorities a TLS client trusts."""

import ssl
from pathlib import Path


def trusting(ca: Path | None) -> ssl.SSLContext:
    """The authorities in a PEM file, or else the system's. Raises OSError if the file cannot be loaded."""
    context = ssl.create_default_context(cafile=ca)
    if ca:
        # Python 3.13's strict mode refuses a plain private authority, such as Strimzi's. The chain is still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
