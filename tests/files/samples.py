"""One small history, and ways to save it."""

import io
import zipfile
from pathlib import Path

import streamdbn

MODEL = Path(__file__).parents[2] / "config" / "pump.model.yaml"
CLEAN = """entity,time,temperature,vibration,low_inlet
p1,2020-01-13 10:00:00,55.5,2.125,false
pümpe 2,2020-01-13 10:00:00,1061.25,3,true
p1,2020-01-13 15:01:00,,2.25,false
"""
RECORDS = [
    {"entity": "p1", "time": "2020-01-13T10:00:00Z", "temperature": 55.5, "vibration": 2.125, "low_inlet": False},
    {"entity": "pümpe 2", "time": "2020-01-13T10:00:00Z", "temperature": 1061.25, "vibration": 3, "low_inlet": True},
    {"entity": "p1", "time": "2020-01-13T15:01:00Z", "temperature": None, "vibration": 2.25, "low_inlet": False},
]


def expected(records=RECORDS, **sections):
    """What the library makes of records that are clean and in order."""
    output = streamdbn.Operator({"model": MODEL, "time": {"slice": "1m"}, **sections}).process(records)
    assert not output.rejections
    return output.lines


def parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()
