"""`streamdbn replay --plot`: which entities are drawn, and to which file."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from streamdbn.cli.streams import writing
from streamdbn.errors import StreamDBNError, listed, shown, suggest
from streamdbn.fleet.entity_view import EntityView, view_entity
from streamdbn.fleet.ranking import Choice, choose
from streamdbn.fleet.recording import Recording
from streamdbn.fleet.roster import Roster
from streamdbn.operator.stream import Operator
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.tracker import Tracker

log = logging.getLogger("streamdbn")

FORMATS = ("png", "svg", "pdf")
RISKIEST = 3
MOST_ENTITIES = 8
MOST_SLICES = 100_000
_MOST_SUGGESTED = 10_000


def check_plot(path: Path | None, entities: Sequence[str]) -> None:
    if path is None and entities:
        raise StreamDBNError(f"--plot-entity {shown(entities[0])} has no plot to be drawn in. Add --plot PATH.")
    if path and path.suffix.lower()[1:] not in FORMATS:
        raise StreamDBNError(f"The format of the plot {path} is not known. End its name with .png, .svg or .pdf.")
    if len(set(entities)) > MOST_ENTITIES:
        raise StreamDBNError(f"{len(set(entities))} entities will not fit in a plot. Name at most {MOST_ENTITIES}.")


@contextlib.contextmanager
def plotting(operator: Operator, path: Path | None, entities: Sequence[str], taken: list[Path]) -> Iterator[None]:
    """Opens the file before the work, and draws after it. The path must not be among `taken`, and joins them."""
    if path is None:
        yield
        return
    with writing(path, taken) as file:
        taken.append(path)
        plot = _Plot(operator, entities)
        yield
        plot.write(file, path)


class _Plot:
    """Records from now on."""

    def __init__(self, operator: Operator, entities: Sequence[str]) -> None:
        self._compiled = operator.processor.compiled
        self._named = list(dict.fromkeys(entities))
        self._roster = Roster(self._compiled)
        self._recording = Recording(operator.processor, self._named)
        operator.processor.observer = self._observe

    def _observe(self, trackers: Sequence[Tracker], outcome: Outcome) -> None:
        self._roster.observe(trackers, outcome)
        self._recording.observe(outcome)

    def write(self, file: BinaryIO, path: Path) -> None:
        from streamdbn.pictures.history_figure import draw

        views = {entity: view for entity in self._named or self._riskiest() if (view := self._view(entity))}
        if views:
            draw(self._roster.layout, list(views.values()), file, path.suffix.lower()[1:])
            log.info("Drew %s in %s.", listed(map(shown, views)), path)
        if cut := [shown(view.entity) for view in views.values() if not view.whole]:
            remedy = "Replay a shorter file" if self._named else "Name them with --plot-entity"
            log.warning(
                "Only the last slices of %s were kept for the plot. %s to see earlier ones.", listed(cut), remedy
            )
        if missing := [entity for entity in self._named if entity not in views]:
            known = self._roster.names[self._roster.listed][:_MOST_SUGGESTED].tolist()
            raise StreamDBNError(
                f"--plot-entity {shown(missing[0])} has no posterior in this file, or was deleted. "
                + (suggest(missing[0], known) if known else "Check the file.")
            )
        if not views:
            raise StreamDBNError(f"No entity has a posterior, so {path} cannot be drawn. Check the file.")

    def _riskiest(self) -> list[str]:
        selection = choose(self._roster, Choice(self._roster.layout.risk, RISKIEST))
        return list(self._roster.names[selection.first])

    def _view(self, entity: str) -> EntityView | None:
        roster = self._roster
        places = roster.find([entity])
        if not len(places):
            return None
        past = self._recording.past(entity, roster.newest[places[0]], roster.firing[places[0]].tolist())
        if past is None:
            return None
        return view_entity(self._compiled, roster.sources[: roster.layout.drawn], entity, past.last(MOST_SLICES))
