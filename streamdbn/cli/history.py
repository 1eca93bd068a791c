"""`streamdbn fit` and `streamdbn evaluate`"""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from streamdbn.cli.streams import progress, reading, writing
from streamdbn.learning.evaluation import Options, evaluate_with
from streamdbn.learning.fitting import fit_with
from streamdbn.learning.saving import replacing
from streamdbn.learning.settings import Settings
from streamdbn.learning.sources import Source

log = logging.getLogger("streamdbn")


def fit_file(settings: Settings, name: str, output: Path | None) -> None:
    inputs = [Path(name), *filter(None, [settings.path, settings.structure_path])]
    with reading(name) as file, saving(output, inputs) as write:
        with progress("Fitting", 1, to_stdout=False) as advance:
            fitted = fit_with(settings, Source(file, name), advance)
        write(fitted.text(as_json=output is not None and output.suffix.lower() == ".json"))
    log.info("%s", fitted.summary)


def evaluate_file(settings: Settings, name: str, options: Options, as_json: bool, html: Path | None) -> None:
    given = [name, options.model, options.remaining, settings.path, settings.structure_path, settings.model_path]
    with reading(name) as file, contextlib.ExitStack() as stack:
        inputs = [Path(each) for each in given if isinstance(each, str | Path)]
        write = stack.enter_context(replacing(html, inputs)) if html else None
        with progress("Evaluating", 1, to_stdout=False) as advance:
            history = name if name != "-" and file.seekable() else Source(file, name)
            report = evaluate_with(settings, history, options, advance)
        if write:
            write(report.html())
    with saving(None, []) as show:
        show(report.json() if as_json else str(report))


@contextlib.contextmanager
def saving(path: Path | None, inputs: list[Path]) -> Iterator[Callable[[str], object]]:
    """To standard output if there is no path."""
    if path:
        with replacing(path, inputs) as write:
            yield write
    else:
        with writing(None) as file:
            yield lambda text: file.write(text.encode(errors="replace"))
