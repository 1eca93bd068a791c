"""`streamdbn fit` and `streamdbn evaluate`"""

import contextlib
import logging
from pathlib import Path

from streamdbn.cli.streams import progress, reading, writing
from streamdbn.learning.evaluate.evaluation import Options, evaluate_with
from streamdbn.learning.fit.fitting import fit_with
from streamdbn.learning.history.inputs import Source
from streamdbn.learning.settings import Settings

log = logging.getLogger("streamdbn")


def fit_file(settings: Settings, name: str, output: Path | None) -> None:
    inputs = [Path(name), *filter(None, [settings.path, settings.structure_path])]
    with reading(name) as file, writing(output, inputs) as out:
        with progress("Fitting", 1, to_stdout=False) as advance:
            fitted = fit_with(settings, Source(file, name), advance)
        out.write(fitted.text(as_json=output is not None and output.suffix.lower() == ".json").encode(errors="replace"))
    log.info("%s", fitted.summary)


def evaluate_file(settings: Settings, name: str, options: Options, as_json: bool, html: Path | None) -> None:
    given = [name, options.model, options.remaining, settings.path, settings.structure_path, settings.model_path]
    with reading(name) as file, contextlib.ExitStack() as stack:
        inputs = [Path(each) for each in given if isinstance(each, str | Path)]
        page = stack.enter_context(writing(html, inputs)) if html else None
        with progress("Evaluating", 1, to_stdout=False) as advance:
            history = name if name != "-" and file.seekable() else Source(file, name)
            report = evaluate_with(settings, history, options, advance)
        if page:
            page.write(report.html().encode(errors="replace"))
    with writing(None) as out:
        out.write((report.json() if as_json else str(report)).encode(errors="replace"))
