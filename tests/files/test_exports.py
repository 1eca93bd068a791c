"""Small files as plants export them. cases.tsv says whether each must be read, or have its trouble named."""

import csv
import json
import logging
import re

import pytest
import yaml

import streamdbn
from streamdbn.cli.replay import Options, replay_file
from streamdbn.errors import StreamDBNError
from tests.support.places import DATA

FOLDER = DATA / "inputs"
CASES = {case["case"]: case for case in csv.DictReader((FOLDER / "cases.tsv").read_text().splitlines(), delimiter="\t")}
READ_AS_THEY_ARE = {"date-and-time-columns", "json-entity-space", "repeated-header-reordered", "time-unpadded-hhmm"}
# What the messages advise, as changes to a section of the config.
REMEDIES = {
    "senml-relative-time": {"input": {"time": {"field": "$message.0.bt", "plus": "t"}}},
    "wincc-validity": {"input": {"quality": {"field": "Validity", "good": [1]}}},
    "debezium-decimal-as-text": {"input": {"variables": {"temperature": "x"}}},
    "time-filetime": {"input": {"time": {"constant": "1601-01-01T00:00Z", "plus": {"field": "time", "unit": "100ns"}}}},
    "time-yyyymmddhhmmss": {"input": {"time": {"format": "%Y%m%d%H%M%S"}}},
    "zone-fixed-offset": {"time": {"zone": "Etc/GMT+5"}},
}


def replayed(name, tmp_path, config=None):
    (path,) = [*(FOLDER / name).glob("input*"), *(FOLDER / name).glob("daily")]
    options = Options(tmp_path / "out.jsonl", tmp_path / "rejected.jsonl")
    replay_file(config or FOLDER / name / "config.yaml", str(path), options)
    return options.output.read_bytes(), options.rejected.read_text()


def clean(name):
    lines = (
        streamdbn.Operator(FOLDER / name / "clean.yaml")
        .process((FOLDER / name / "clean.jsonl").read_text().splitlines())
        .lines
    )
    assert lines
    return lines


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["must"] == "read" or name in READ_AS_THEY_ARE])
def test_an_export_gives_the_result_of_its_clean_file(tmp_path, name):
    assert replayed(name, tmp_path) == (clean(name), "")


@pytest.mark.parametrize("name", [n for n in CASES if CASES[n]["must"] == "name" and n not in READ_AS_THEY_ARE])
def test_an_export_that_cannot_be_read_has_its_trouble_named(tmp_path, caplog, name):
    caplog.set_level(logging.INFO, "streamdbn")
    try:
        said = replayed(name, tmp_path)[1]
    except StreamDBNError as error:
        said = f"{error} {' '.join(caplog.messages)}"
    assert re.search(CASES[name]["says"], said.replace(name, ""))


@pytest.mark.parametrize("name", REMEDIES)
def test_the_remedy_gives_the_result_of_the_clean_file(tmp_path, name):
    config = yaml.safe_load((FOLDER / name / "config.yaml").read_text()) | {"model": str(FOLDER / name / "model.yaml")}
    for section, keys in REMEDIES[name].items():
        config[section] = config.get(section, {}) | keys
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert replayed(name, tmp_path, tmp_path / "config.json")[0] == clean(name)
