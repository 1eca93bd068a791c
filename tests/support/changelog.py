"""An operator whose state goes through a compacted changelog, as a worker's does."""

from streamdbn.config import build_config
from streamdbn.model import build_model
from streamdbn.operator.processor import Processor
from streamdbn.operator.stream import Operator
from streamdbn.tracking.compiled import CompiledModel


def _compact(topic, changes):
    for key, value in changes.items():
        topic.pop(key, None)
        if value is not None:
            topic[key] = value


class Logged:
    def __init__(self, spec, cache_bytes=1 << 24, **sections):
        self.config = build_config({"model": build_model(spec), **sections})
        self.compiled = CompiledModel(self.config, cache_bytes=cache_bytes)
        self.changelog, self.journal = {}, {}
        self.written = 0
        self.records = 0
        self.recover()

    def recover(self, with_journal=True):
        self.operator = Operator.of_partition(Processor(self.compiled), self.changelog, live=False)
        self.operator.store.pages.begin_restoring()
        self.operator._records = self.records
        self.unread = dict(self.journal)
        if with_journal:
            self.read_journal()

    def read_journal(self):
        self.operator.store.pages.restore(self.unread.items())
        self.operator.store.pages.end_restoring()

    def process(self, records):
        self.operator._records = self.records
        output = self.operator.process(records)
        self.records += len(records)
        return output

    def commit(self):
        changes, _ = self.operator.take_changes()
        for topic, changed in [(self.changelog, changes), (self.journal, self.operator.store.pages.take_changes())]:
            self.written += sum(len(key) + len(value or b"") for key, value in changed.items())
            _compact(topic, changed)

    @property
    def kept(self):
        return sum(len(key) + len(value) for topic in (self.changelog, self.journal) for key, value in topic.items())
