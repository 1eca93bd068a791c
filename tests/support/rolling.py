"""Replaces two workers of an earlier release with today's, one at a time, while records keep coming.

python -m tests.support.rolling [COMMIT]

It does so for a keyed stream and for a re-keyed one. Each slice must be published once, with `replay`'s posterior.
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import unrolled
from tests.support.broker import ROOT, ThreeBrokers, wait_for
from tests.support.deployment import PATIENCE, Deployment, RekeyedDeployment, command, lines_by_entity

FIRST_RELEASE = "090a908"
PARTITIONS = 4
_ENTITIES = 40
_START = 1_700_000_040
_REFUSED = 2  # the status of an old worker that is given a partition which a new one has had


class Upgrade:
    def __init__(self, deployment, old_code):
        self._deployment = deployment
        self._old_code = old_code
        self._minutes = itertools.count()
        self._random = random.Random(0)

    def run(self):
        """Returns how many posteriors the old workers published, and how many there are in all."""
        self._feed()
        old = [self._deployment.start(environment=self._old_code) for _ in range(2)]
        self._feed_until(lambda: all(worker.partitions() and worker.metric("posteriors_total") for worker in old))
        by_old = len(self._deployment.posteriors())
        for worker in old:
            self._replace(worker)
        self._feed()
        return by_old, self._assert_as_replay()

    def _replace(self, old):
        new = self._deployment.start()
        self._feed_until(new.partitions)
        for _ in range(20):
            self._feed()
        old.terminate()
        assert old.wait(PATIENCE) in (0, _REFUSED), old.log

    def _feed_until(self, condition):
        def fed_and_met():
            self._feed()
            return condition()

        wait_for(fed_and_met, PATIENCE, self._deployment.logs)

    def _feed(self):
        """In order, since releases may differ on what is late."""
        moment = _START + 60 * next(self._minutes)
        records = [
            {"entity": f"p{k}", "time": moment, "temperature": self._random.gauss(62, 5)} for k in range(_ENTITIES)
        ]
        self._deployment.send((record["entity"].encode(), json.dumps(record).encode()) for record in records)
        time.sleep(0.2)

    def _assert_as_replay(self):
        app = self._deployment
        if isinstance(app, RekeyedDeployment):
            app.wait_until_rekeyed()
        else:
            app.wait_until_done()
        given = "\n".join(message.value().decode() for message in app.committed(app.input))
        expected = lines_by_entity(command("replay", app.config, "-", input=given).stdout.splitlines())
        found = lines_by_entity(message.value() for message in app.committed(app.output))
        assert len(found) == len(expected) > 0, app.logs()
        for own, wanted in zip(found, expected, strict=True):
            unrolled.assert_close(json.loads(own), json.loads(wanted))
        return len(found)


def export(commit, folder):
    """Returns the environment in which a worker runs that commit's code."""
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit, "streamdbn"], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    subprocess.run(["tar", "--extract"], input=archive.stdout, cwd=folder, check=True)
    environment = {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
    where = [sys.executable, "-c", "import streamdbn; print(streamdbn.__file__)"]
    assert subprocess.check_output(where, cwd=ROOT, env=os.environ | environment, text=True).startswith(str(folder))
    return environment


def main(commit=FIRST_RELEASE):
    with tempfile.TemporaryDirectory() as name, ThreeBrokers(Path(name) / "kafka") as brokers:
        directory = Path(name)
        old_code = export(commit, directory / "release")
        for stream, kind in [("keyed", Deployment), ("re-keyed", RekeyedDeployment)]:
            with kind(brokers, directory, partitions=PARTITIONS) as deployment:
                by_old, total = Upgrade(deployment, old_code).run()
            print(f"From {commit}, {stream}: {total:,} posteriors equal replay's. {by_old:,} came before the upgrade.")


if __name__ == "__main__":
    main(*sys.argv[1:])
