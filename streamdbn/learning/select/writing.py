"""The text of the model and the config that `init` writes."""

import textwrap

from streamdbn.documents import as_yaml
from streamdbn.environment import as_literal
from streamdbn.errors import printable
from streamdbn.learning.select.setup import Setup
from streamdbn.learning.select.verdict import verdict_on
from streamdbn.model.writing import model_text

MODEL_FILE = "model.yaml"
_WIDTH = 118
# In the order in which they are written
_SECTIONS = {
    "time": "How readings are cut into slices",
    "file": "How the history was saved",
    "input": "Where things are in a table or a message",
    "forecasts": "Added to each posterior record",
    "alerts": "Each fires at `raise`, and ends at `clear`. A higher `raise` gives fewer alarms",
    "publish": "What each posterior record holds",
    "learn": "For `streamdbn fit` and `streamdbn evaluate`",
    "kafka": "For `streamdbn run`",
    "surprise": "How far each sensor strays in good health, and how much machines differ. Its score is 1 at a limit",
}


def model_file(setup: Setup) -> str:
    heading = ["Chosen and fitted by `streamdbn init`. `streamdbn fit` learns the numbers marked `fitted` again."]
    document = {"name": setup.recipe.model["name"], **setup.recipe.model}
    return model_text(document, heading + _wrapped(setup.recipe.decisions), setup.recipe.comments)


def config_file(setup: Setup) -> str:
    text = "".join(f"# {line}\n" for line in _wrapped([verdict_on(setup).text])) + f"model: {MODEL_FILE}\n"
    for name in dict.fromkeys([*_SECTIONS, *setup.sections]):
        if name in setup.sections:
            comments = [_SECTIONS[name]] if name in _SECTIONS else []
            text += "\n" + as_yaml({name: as_literal(setup.sections[name])}, comments)
    return text


def _wrapped(paragraphs: list[str]) -> list[str]:
    return [line for text in paragraphs for line in textwrap.wrap(printable(text), _WIDTH, break_on_hyphens=False)]
