import json
import logging

import pytest

from streamdbn.cli.replay import Options, replay_file
from tests.files.samples import MODEL


@pytest.fixture
def replay(tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamdbn")

    def run(content, name="in.csv", output="out.jsonl", sort=False, **sections):
        """Returns the output, and leaves the rejected records in `run.rejected`.

        `content` may map several paths to their contents, and `name` may list several.
        """
        config = tmp_path / "config.json"
        rejected = tmp_path / "rejected.jsonl"
        config.write_text(json.dumps({"model": str(MODEL), "time": {"slice": "1m"}, **sections}))
        for path, data in (content if isinstance(content, dict) else {name: content}).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(data.encode() if isinstance(data, str) else data)
        names = [str(tmp_path / each) for each in (name if isinstance(name, list) else [name])]
        replay_file(config, names, Options(output and tmp_path / output, rejected, sort=sort))
        run.rejected = [json.loads(line) for line in rejected.read_text().splitlines()]
        return output and (tmp_path / output).read_bytes()

    return run
