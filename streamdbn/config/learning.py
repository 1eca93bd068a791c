"""The `learn` section: what `fit` and `evaluate` need to know of a history."""

from streamdbn.documents import Document


class Learn(Document):
    pass
