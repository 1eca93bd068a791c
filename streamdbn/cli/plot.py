"""`streamdbn replay --plot`: which entities are drawn, and to which file."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from streamdbn.cli.streams import writing
from streamdbn.errors import StreamDBNError, listed, shown, suggest
from streamdbn.fleet.entity_view import view_entity
from streamdbn.fleet.history import History
from streamdbn.fleet.ranking import Choice, choose
from streamdbn.operator.stream import Operator

log = logging.getLogger("streamdbn")

FORMATS = ("png", "svg", "pdf")
RISKIEST, MOST_ENTITIES, MOST_SLICES = 3, 8, 100_000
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
        self._alert_encoder = operator.processor.alert_encoder
        self._tracker = operator.tracker
        self._named = list(dict.fromkeys(entities))
        self._history = History(operator.processor.compiled, self._named)
        operator.processor.observer = self._history.observe

    def write(self, file: BinaryIO, path: Path) -> None:
        from streamdbn.pictures.history_figure import draw

        history, entities = self._history, self._named or self._riskiest()
        views = [view_entity(history, self._alert_encoder, self._tracker, entity, MOST_SLICES) for entity in entities]
        drawn = [each for each in views if each and each.slices]
        if drawn:
            draw(history.layout, drawn, file, path.suffix.lower()[1:])
            log.info("Drew %s in %s.", listed(shown(each.entity) for each in drawn), path)
        if cut := [shown(each.entity) for each in drawn if not each.whole]:
            remedy = "Replay a shorter file" if self._named else "Name them with --plot-entity"
            log.warning(
                "Only the last slices of %s were kept for the plot. %s to see earlier ones.", listed(cut), remedy
            )
        if missing := [entity for entity in self._named if entity not in {each.entity for each in drawn}]:
            known = history.names[history.listed][:_MOST_SUGGESTED].tolist()
            raise StreamDBNError(
                f"--plot-entity {shown(missing[0])} has no posterior in this file, or was deleted. "
                + (suggest(missing[0], known) if known else "Check the file.")
            )
        if not drawn:
            raise StreamDBNError(f"No entity has a posterior, so {path} cannot be drawn. Check the file.")

    def _riskiest(self) -> list[str]:
        places, _ = choose(self._history, Choice(self._history.layout.risk, RISKIEST))
        return list(self._history.names[places])
