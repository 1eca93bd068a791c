"""`fit`: a structure and a history in, a complete model out."""

import copy
import json
import logging
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdbn.config.learning import Learn
from streamdbn.documents import read_bytes
from streamdbn.errors import ModelError
from streamdbn.files.playback import Progress, share_of
from streamdbn.files.side_tables import Tables
from streamdbn.learning.fit.em import EM
from streamdbn.learning.fit.em_network import Network, with_features
from streamdbn.learning.fit.findings import findings
from streamdbn.learning.fit.ranges import learn_ranges, left_out, within
from streamdbn.learning.fit.rereading import rereadable
from streamdbn.learning.fit.retraining import forgotten, is_refit, resumed
from streamdbn.learning.fit.sensors import summarise, unread
from streamdbn.learning.fit.sentinels import Sentinels
from streamdbn.learning.history.endings import ended, part_endings, read_ending, with_endings, with_part_endings
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.history.inputs import no_progress, opened, play, with_tables
from streamdbn.learning.history.layout import lay_out
from streamdbn.learning.history.recording import Recorder
from streamdbn.learning.settings import ConfigSource, Settings
from streamdbn.model import Model, build_model, load_model
from streamdbn.model.outline import Outline
from streamdbn.model.writing import comments_in, completed, model_text
from streamdbn.operator.stream import Operator
from streamdbn.outputs import replacing

log = logging.getLogger("streamdbn")

_READING_SHARE = 0.1


@dataclass(frozen=True)
class Fitted:
    model: Model
    document: dict[str, Any]  # the contents of its model file
    log_likelihood: float
    objectives: list[float]  # log likelihood plus log prior, at the start and after each iteration
    converged: bool
    notes: list[str]
    histories: int
    slices: int
    refitted: bool = False  # whether it started from the running model
    comments: dict[str, str] = field(default_factory=dict)  # of the file that it started from, by variable

    @property
    def summary(self) -> str:
        verb = "Refitted from the running model" if self.refitted else "Fitted"
        noun = "history" if self.histories == 1 else "histories"
        return (
            f"{verb} to {self.slices:,} slices in {self.histories:,} {noun}. The log likelihood is "
            f"{self.log_likelihood / self.slices:.4f} a slice, after {len(self.objectives) - 1} iterations."
        )

    def text(self, as_json: bool = False) -> str:
        if as_json:
            return json.dumps(self.document) + "\n"
        return model_text(self.document, [self.summary, *self.notes], self.comments)

    def save(self, path: str | PathLike[str]) -> None:
        """As YAML, or as JSON if the name ends in .json. The file is replaced whole or not at all."""
        with replacing(Path(path)) as file:
            file.write(self.text(Path(path).suffix.lower() == ".json").encode(errors="replace"))


def fit(
    config: ConfigSource, history: Any, progress: Progress = no_progress, *, events: Any = None, attributes: Any = None
) -> Fitted:
    """Learns the numbers that a config's model lacks, or learns again those that an earlier fit supplied.

    `config` is a path, or a config's contents, whose `model` may be a model's contents. `history` is a path, a polars
    or pandas data frame, or a mapping of columns. `progress` is called with the share of the work that is done.
    `events` and `attributes` are each a path, a data frame or a `SideTable`.
    """
    settings = Settings(config)
    with with_tables(history, Tables.of(events, attributes)) as source:
        return fit_with(settings, source, progress)


def fit_with(settings: Settings, history: Any, progress: Progress) -> Fitted:
    reading = share_of(progress, 0, _READING_SHARE)
    outline, histories, notes = read_without_sentinels(settings, _start(settings), history, reading)
    whole = ended(settings.learn, histories)
    fitted = fit_histories(outline, settings.learn, histories, whole, share_of(progress, _READING_SHARE, 1))
    fitted = replace(fitted, notes=[*notes, *fitted.notes], comments=_comments(settings, outline))
    for note in fitted.notes:
        log.warning("%s", note)
    return fitted


def _start(settings: Settings) -> Outline:
    """A structure in a file of its own takes its start from the running model, if there is one."""
    outline = checked_outline(settings)
    running = settings.model_path
    if settings.learn.afresh or settings.learn.structure is None or not (running and running.is_file()):
        return outline
    try:
        start = resumed(outline, load_model(running))
    except ModelError:
        start = None
    if start is None:
        log.warning("%s is not a fit of this structure, so the fit starts from scratch.", running)
    return start or outline


def _comments(settings: Settings, outline: Outline) -> dict[str, str]:
    """A group's comment goes to its first member."""
    path = settings.structure_path
    if not (path and path.suffix.lower() in (".yaml", ".yml") and path.is_file()):
        return {}
    comments = comments_in(read_bytes(path, ModelError).decode(errors="replace"))
    return {outline.file.groups.get(name, [name])[0]: comment for name, comment in comments.items()}


def checked_outline(settings: Settings) -> Outline:
    outline = settings.outline()
    if not (outline.unknowns or outline.unbounded):
        raise ModelError(
            f"{settings.structure_path or 'The model'} has all its numbers, so there is nothing to learn. Remove those "
            "that should be learned, or put `learn: true` beside them to start from them."
        )
    settings.config(outline.model)
    read_ending(settings.learn, outline.model)
    return forgotten(outline) if settings.learn.afresh else outline


def read_without_sentinels(
    settings: Settings, outline: Outline, history: Any, progress: Progress = no_progress
) -> tuple[Outline, Histories, list[str]]:
    """The outline with any sentinels added to `missing`, the histories as that model reads them, and notes.

    A mean of several readings would hide a sentinel, so the search is among the last reading of each slice.
    """
    config = settings.config(outline.model)
    unmerged = copy.copy(settings)
    unmerged.data = {**settings.data, "time": {**settings.data.get("time", {}), "repeats": "last"}}
    with rereadable(history, config) as source:
        histories, repeated = _read_histories(unmerged, outline, source, share_of(progress, 0, 0.5))
        sentinels = Sentinels(outline, histories)
        outline = sentinels.applied()
        if sentinels.missing or (repeated and config.time.repeats != "last"):
            histories, _ = _read_histories(settings, outline, source, share_of(progress, 0.5, 1))
    return outline, histories, list(sentinels.notes())


def _read_histories(settings: Settings, outline: Outline, history: Any, progress: Progress) -> tuple[Histories, bool]:
    """The operator runs on the stand-in numbers, to accept and reject as it will with the learned ones.

    Also says whether any reading was overwritten in its slice.
    """
    silent = settings.config(outline.model, publish={"variables": []}, forecasts=None, alerts=None, surprise=None)
    with opened(history, silent) as (source, config):
        operator = Operator(config)
        recorder = Recorder(operator.tracker)
        operator.processor.observer = recorder.observe
        events = play(source, operator, progress)
    histories, _ = lay_out(operator.processor.compiled, recorder.finish(), events)
    return histories, operator.processor.counts["overwritten"] > 0


def fit_histories(
    outline: Outline,
    learn: Learn,
    read: Histories,
    whole: NDArray[np.bool_],
    progress: Progress = no_progress,
    *,
    deployed: bool = True,
) -> Fitted:
    """Without `deployed`, no stored belief rests on the outline's `fitted` numbers, so their meanings may change."""
    ranges = learn_ranges(outline, read)
    raw = within(read, ranges)
    histories = with_features(outline.model, raw)
    target = read_ending(learn, outline.model)
    silent = unread(outline, histories)
    sensors = summarise(outline, raw, histories, target)
    if target:
        histories = with_endings(histories, target, whole)
    histories = with_part_endings(histories, part_endings(learn, outline.model))
    network = Network(outline, histories.columns)
    run = EM(network, histories, sensors, learn).best(whole, progress, keep_meanings=deployed and is_refit(outline))
    document = completed(outline, network.in_own_terms(run.distributions), ranges)
    return Fitted(
        build_model(document),
        document,
        run.expected.log_likelihood,
        run.objectives,
        run.converged,
        [*left_out(read, raw, ranges), *findings(network, sensors, run, silent)],
        len(raw.entities),
        len(raw.numbers),
        is_refit(outline),
    )
