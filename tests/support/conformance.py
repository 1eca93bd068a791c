import json

from tests.support.unrolled import assert_close


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def check(folder, posteriors, rejections):
    """`rejections` are (line, reason)."""
    last, expected = (
        {(record["entity"], record["slice"]): record for record in posteriors},
        read(folder / "expected.jsonl"),
    )
    assert last.keys() == {(record["entity"], record["slice"]) for record in expected}
    for record in expected:
        found = last[record["entity"], record["slice"]]
        assert_close(found, record)
        assert found.get("restarted") == record.get("restarted")
    assert rejections == [(each["line"], each["reason"]) for each in read(folder / "rejected.jsonl")]
