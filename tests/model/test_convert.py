"""The `convert` and `schema` commands."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import streamdbn
from streamdbn.cli.convert import convert_model
from tests.support.models import pump
from tests.support.places import MODELS

ROOT = Path(__file__).parents[2]
REFUSED = {
    "agrum_dBN.bif": "odeurt_0, odourt_1",
    "amidst_small.oobn": "cannot be read",
    "cajamar.oobn": "cannot be read",
    "vehicle_noisymax.unrolled.xdsl": "pass the original",
}


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "streamdbn", *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(command("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.slow
def test_every_real_file_becomes_the_same_model_within_the_schema_or_is_refused(public, tmp_path, validator):
    output = tmp_path / "model.yaml"
    for path in [*public.glob("formats/*.*[!d]"), public / "models/water.yaml", *MODELS.glob("*.yaml")]:
        if path.name in REFUSED:
            result = command("convert", str(path))
            assert (result.returncode, result.stdout) == (2, "")
            assert REFUSED[path.name] in result.stderr
            continue
        convert_model(path, output)
        assert streamdbn.load_model(output).label == streamdbn.load_model(path).label
        if path.name != "ship_intention_two_ships.xdsl":  # PyYAML, unlike an editor, takes 1e-05 for text
            validator.validate(yaml.load(output.read_text(), yaml.CSafeLoader))


def test_the_example_fits_the_schema(validator):
    validator.validate(yaml.safe_load((ROOT / "config/pump.model.yaml").read_text()))


@pytest.mark.parametrize("change", [{"tabel": [1]}, {"table": [["a"]]}, {"states": []}, {"initial": [{"static": 1}]}])
def test_the_schema_catches_slips(validator, change):
    assert validator.is_valid(pump())
    assert not validator.is_valid(pump(health=change))


def test_awkward_names_survive(tmp_path):
    states = ["null", "~", "on", "007", "a: b", "<<", "é", "", "[x]"]
    source, output = tmp_path / "model.json", tmp_path / "model.yaml"
    source.write_text(json.dumps({"variables": {"no": {"states": states, "table": {"<<": 1e-7, "null": 1}}}}))
    convert_model(source, output)
    assert streamdbn.load_model(output).label == streamdbn.load_model(source).label


def test_the_source_is_not_overwritten_and_yaml_is_not_named_json(tmp_path):
    source = tmp_path / "model.yaml"
    source.write_text(json.dumps(pump()))
    for output, message in [(source, "would be overwritten"), (tmp_path / "model.json", "writes YAML")]:
        with pytest.raises(streamdbn.StreamDBNError, match=message):
            convert_model(source, output)
