import json
import logging
import re
import xml.etree.ElementTree as ET

import pytest
from matplotlib.figure import Figure

from streamdbn.cli import plot
from streamdbn.cli.replay import Options, replay_file
from streamdbn.errors import StreamDBNError
from tests.support import models
from tests.support.deployment import DECISIONS, command

AWKWARD = ["$\\frac{a$ <b>&", "\x00\n\u202egnp.泵", "w" * 1024]
TEMPERATURES = {"cool": 58, "hot": 78, "mild": 64, "warm": 68} | dict.fromkeys(AWKWARD, 59)


@pytest.fixture
def replay(tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamdbn")
    records = [
        {"entity": entity, "time": 1_700_000_040 + 60 * t, "temperature": 60 if t < 10 else temperature}
        for t in range(14)
        for entity, temperature in TEMPERATURES.items()
    ]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (tmp_path / "model.json").write_text(json.dumps(models.pump()))

    def run(name, *entities, sections=DECISIONS, output="out.jsonl", **options):
        (tmp_path / "config.json").write_text(json.dumps({"model": "model.json", "time": {"slice": "1m"}, **sections}))
        chosen = Options(tmp_path / output, plot=name and tmp_path / name, plotted=entities, **options)
        replay_file(tmp_path / "config.json", str(tmp_path / "in.jsonl"), chosen)
        return [json.loads(line) for line in (tmp_path / output).read_text().splitlines()]

    return run


def texts(path):
    return [node.text for node in ET.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_it_draws_the_riskiest_with_the_published_values_and_alerts(replay, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    posteriors = replay("plot.png", alerts=tmp_path / "alerts.jsonl")
    strips, lines = figures[0].axes[:3], figures[0].axes[3:6]
    assert [axes.texts[0].get_text() for axes in strips] == ["hot", "warm", "mild"]
    for entity, axes in zip(["hot", "warm", "mild"], lines, strict=True):
        own = [record for record in posteriors if record["entity"] == entity]
        assert axes.lines[0].get_ydata()[:-1] == pytest.approx([record["forecast"]["soon"] for record in own])
        assert axes.lines[0].get_xdata()[:-1] * 1440 == pytest.approx([record["slice"] for record in own], abs=1e-3)
    events = map(json.loads, (tmp_path / "alerts.jsonl").read_text().splitlines())
    raised = [event["slice"] for event in events if (event["entity"], event["alert"]) == ("hot", "failing")]
    assert [round(bar.vertices[:, 0].min() * 1440) for bar in strips[0].collections[0].get_paths()] == raised != []


@pytest.mark.filterwarnings("error")
def test_any_name_is_drawn_as_text(replay, tmp_path):
    replay("plot.SVG", *AWKWARD, sections={"alerts": {"$a^$": {"when": "health=worn", "raise": 0.5}}})
    expected = {AWKWARD[0], "\\u{0}\\u{a}\\u{202e}gnp.\\u{6cf5}", "w" * 20 + "…" + "w" * 19, "$a^$"}
    assert expected <= set(texts(tmp_path / "plot.SVG"))


@pytest.mark.filterwarnings("error")
def test_steps_an_endless_life_and_a_history_that_was_cut(replay, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(plot, "MOST_SLICES", 5)
    life = {"life": {"variable": "health", "until": "worn"}, "never": {"variable": "duty", "until": "heavy"}}
    replay("plot.pdf", "hot", sections={"time": {"slice": "step", "gaps": "pause"}, "forecasts": life})
    assert (tmp_path / "plot.pdf").read_bytes().startswith(b"%PDF")
    assert "Only the last slices of 'hot'" in caplog.text


@pytest.mark.slow
def test_the_command_draws_without_changing_the_posteriors(replay, tmp_path):
    expected, files = replay(None, sections={}), [tmp_path / "config.json", tmp_path / "in.jsonl"]
    result = command("replay", *files, "--plot", tmp_path / "plot.png", "--plot-entity", "cool", "--plot-entity", "hot")
    assert [json.loads(line) for line in result.stdout.splitlines()] == expected
    assert (result.returncode, "Drew 'cool', 'hot'" in result.stderr) == (0, True)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_life_has_its_unit_and_a_sensor_its_expected_readings(replay, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    life = {"life": {"variable": "health", "until": "failed", "cap": "6h"}}
    posteriors = replay("plot.png", "hot", sections={"forecasts": life, "publish": {"expected": True}})
    by_title = {axes.get_title("left"): axes for axes in figures[0].axes}
    ticks = by_title["life · until health is failed, at most 6 h"].get_yticklabels()
    assert ticks[1].get_text() == f"{ticks[1].get_position()[1] / 60:g} h"
    own = [record["expected"]["temperature"] for record in posteriors if record["entity"] == "hot"]
    mean, read = by_title["temperature"].lines
    assert mean.get_ydata()[:-1] == pytest.approx([each["mean"] for each in own])
    assert read.get_ydata()[:-1].tolist() == [60] * 10 + [78] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plot.jpg"], "End its name with .png, .svg or .pdf"),
        (["absent/plot.png"], "absent/plot.png: No such file"),
        ([None, "hot"], "Add --plot PATH"),
        (["plot.png", *"abcdefghi"], "Name at most 8"),
        (["out.svg"], "would be overwritten"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(replay, tmp_path, arguments, message):
    with pytest.raises(StreamDBNError, match=re.escape(message)):
        replay(*arguments, output="out.svg")
    assert not (tmp_path / "out.svg").exists()


def test_an_unknown_entity_is_an_error_and_leaves_no_empty_file(replay, tmp_path):
    with pytest.raises(StreamDBNError, match=r"'hott' has no posterior.*Did you mean 'hot'"):
        replay("plot.png", "hott")
    assert not (tmp_path / "plot.png").exists()
