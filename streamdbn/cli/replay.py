"""`streamdbn replay`"""

import contextlib
import gc
import logging
import os
import time
from pathlib import Path

from streamdbn import limits
from streamdbn.cli.streams import progress, reading, writing
from streamdbn.config import load_config
from streamdbn.errors import EvidenceError
from streamdbn.operator.core import Core
from streamdbn.operator.tracker import Tracker
from streamdbn.records.files import read_lines
from streamdbn.records.processor import Processor
from streamdbn.records.rejections import Rejection

log = logging.getLogger("streamdbn")


def replay_file(config_path: Path, name: str, rejected_path: Path | None) -> None:
    config = load_config(config_path)
    examples: dict[str, Rejection] = {}
    with reading(name) as file, contextlib.ExitStack() as stack:
        processor = Processor(Core(config))
        tracker = Tracker(processor.core)
        rejected = stack.enter_context(writing(rejected_path, [Path(name), *config.files])) if rejected_path else None
        output = stack.enter_context(writing(None))
        advance = stack.enter_context(progress("Replaying", os.fstat(file.fileno()).st_size or None))
        gc.freeze()
        for messages in read_lines(file, name):
            result = processor.process(tracker, messages, time.time_ns() // 1000)
            output.writelines(block.text for block in result.blocks)
            output.flush()
            for rejection in result.rejected:
                examples.setdefault(rejection.reason, rejection)
                if rejected:
                    rejected.write(rejection.encode({"line": rejection.position}, 8 * limits.RECORD_BYTES) + b"\n")
            advance(file.tell() if file.seekable() else 0)
    summarise(processor, examples, "line")
    if not processor.counts["accepted"]:
        found = (
            "Every record was rejected. Mend the cause above."
            if examples
            else "It holds no records. Give one JSON object on each line."
        )
        raise EvidenceError(f"Nothing was accepted from {'standard input' if name == '-' else name}. {found}")


def summarise(processor: Processor, examples: dict[str, Rejection], unit: str) -> None:
    counts = processor.counts
    log.info(
        "%s records: %s accepted, %s rejected. %s posteriors.",
        *(
            f"{n:,}"
            for n in (
                counts["records"],
                counts["accepted"],
                counts["records"] - counts["accepted"],
                counts["posteriors"],
            )
        ),
    )
    for reason, count in processor.reasons.most_common():
        log.info(
            "  %s %s, first at %s %d: %s",
            f"{count:,}",
            reason,
            unit,
            examples[reason].position,
            examples[reason].message,
        )
    notes = {
        "invalid_readings": "readings were sentinels or outside `valid`, and count as missing",
        "overwritten": "readings were overwritten within their slice",
        "unknown_fields": "unknown fields were ignored",
        "repeated_resets": "resets were repeats, and changed nothing",
    }
    for name, note in notes.items():
        if counts[name]:
            log.info("  %s %s.", f"{counts[name]:,}", note)
    processor.warn_of_overwriting()
