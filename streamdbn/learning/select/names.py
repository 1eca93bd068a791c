"""Names for the variables that `init` writes."""

from collections.abc import Collection

from streamdbn.model.loading import RECORD_FIELDS, tidy_name


def unused_name(text: str, taken: Collection[str]) -> str:
    """As like the text as a new variable's name can be."""
    name = tidy_name(text)
    while not name or name in RECORD_FIELDS or name in taken:
        name += "_"
    return name
