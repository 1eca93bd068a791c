"""Tames Python's collector of cycles, in a command that is about to take a stream."""

import gc


def collect_rarely() -> None:
    # Everything made so far lives for ever, and what a batch makes has no cycles.
    gc.freeze()
    gc.set_threshold(100_000)
