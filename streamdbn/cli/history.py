"""`streamdbn fit` and `streamdbn evaluate`"""

import contextlib
import logging
from pathlib import Path

from streamdbn.cli.streams import progress, writing
from streamdbn.files.parts import open_history
from streamdbn.files.side_tables import Tables
from streamdbn.learning.evaluate.evaluation import evaluate_with
from streamdbn.learning.evaluate.options import Options
from streamdbn.learning.fit.fitting import fit_with
from streamdbn.learning.settings import Settings

log = logging.getLogger("streamdbn")


def fit_file(settings: Settings, names: list[str], tables: Tables, output: Path | None) -> None:
    configs = [*filter(None, [settings.path, settings.structure_path])]
    with (
        open_history(names, rereadable=True, tables=tables) as history,
        writing(output, [*history.files, *configs]) as out,
    ):
        with progress("Fitting", 1, to_stdout=False) as advance:
            fitted = fit_with(settings, history, advance)
        out.write(fitted.text(as_json=output is not None and output.suffix.lower() == ".json").encode(errors="replace"))
    log.info("%s", fitted.summary)


def evaluate_file(
    settings: Settings, names: list[str], tables: Tables, options: Options, as_json: bool, html: Path | None
) -> None:
    given = [
        options.model,
        options.against,
        options.remaining,
        settings.path,
        settings.structure_path,
        settings.model_path,
    ]
    with open_history(names, rereadable=True, tables=tables) as history, contextlib.ExitStack() as stack:
        inputs = [*history.files, *(Path(each) for each in given if isinstance(each, str | Path))]
        page = stack.enter_context(writing(html, inputs)) if html else None
        with progress("Evaluating", 1, to_stdout=False) as advance:
            report = evaluate_with(settings, history, options, advance)
        if page:
            page.write(report.html().encode(errors="replace"))
    with writing(None) as out:
        out.write((report.json() if as_json else str(report)).encode(errors="replace"))
