import json

import pytest

import streamdbn
from streamdbn.learning.settings import Settings
from tests.support.models import pump

BASE = "model: model.json\ntime: {slice: 1m}\n"
KAFKA = "kafka: {app: pump, input: in, output: out, %s}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "model.json").write_text(json.dumps(pump()))

    def load(text, reader=streamdbn.load_config, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "config.yaml").write_text(text)
        return reader(tmp_path / "config.yaml")

    return load


def test_values_of_every_type_come_from_the_environment(load):
    config = load(
        """
        model: ${MODEL}.json
        time: {slice: "${SLICE}", gaps: "${GAPS}"}
        alerts: {worn: {when: health=worn, raise: "${LEVEL}"}}
        kafka: {brokers: "${BROKERS}", app: "${SITE}-${SITE}", input: [a, "${SITE}"], output: out, tls: "${TLS}"}
        http:
          port: ${PORT}
        """,
        MODEL="model",
        SLICE="5s",
        GAPS="pause",
        LEVEL="0.4",
        BROKERS="a:1,b:2",
        SITE="north",
        TLS="true",
        PORT="9000\n",
    )
    assert (config.time.slice, config.time.gaps, config.alerts["worn"].raise_at) == (5_000_000, "pause", 0.4)
    assert (config.kafka.brokers, config.kafka.inputs) == (["a:1", "b:2"], ["a", "north"])
    assert (config.kafka.app, config.http.port, config.kafka.tls is None) == ("north-north", 9000, False)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${SET:-other}", "value"),
        ("${UNSET:-http://a:1}", "http://a:1"),
        ("${EMPTY:-other}", "other"),
        ("a${EMPTY}b${UNSET:-}", "ab"),
        ("${UNSET:-}", None),
        ("$${SET}", "${SET}"),
        ("${TRICKY}", "x, port: 1} ${SET} # \\1"),
        *[(text, text) for text in ("$key", "$SET", "([^/]+)$", "a$$b", "US${2}", r"\${SET}", "${device}", "${")],
    ],
)
def test_what_a_value_means(load, written, meant):
    variables = {"SET": "value", "EMPTY": "", "TRICKY": "x, port: 1} ${SET} # \\1"}
    assert load(f"{BASE}http: {{advertise: '{written}'}}", **variables).http.advertise == meant


def test_a_model_file_is_read_as_it_is(load):
    model = load("variables: {a: {states: ['${SET}', b], table: [0.5, 0.5]}}", streamdbn.load_model, SET="value")
    assert model.variables["a"].states[0] == "${SET}"


def test_fit_reads_the_environment_too(load):
    settings = load("model: ${MODEL}\ntime: {slice: '${SLICE}'}", Settings, MODEL="model.json", SLICE="2s")
    assert (settings.model_path.name, settings.config(None).time.slice) == ("model.json", 2_000_000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("http: {host: '${UNSET}'}", r"config.yaml: http.host: the environment variable UNSET is not set.*\$\${UNSET}"),
        ("http: {port: ${PORT}}", "a variable needs quotes"),
        ("http: {token_env: '${PORT}'}", "http.token_env: this takes a variable's name.*Write PORT alone"),
        ("http: {port: '${PORT}'}", r"http.port: found the value with \${PORT}, but it should be less than"),
        (KAFKA % "brokers: a, session_timeout: 1x" + "publish: {wait: '${WAIT}'}", "'1x' is not a duration.*10s, 1m"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(streamdbn.ConfigError, match=message):
        load(BASE + text, PORT="70000", WAIT="10s")


@pytest.mark.parametrize(
    "secret", ["hunter2!", "hunter2 " * 40, "a:1,hunter2/x", 'it\'s "hunter2"\\', "x y\nhunter2 z", "hunter2=x"]
)
@pytest.mark.parametrize(
    "text",
    [
        BASE + "http: {port: '${SECRET}'}",
        BASE + f"http: {{port: '{'x' * 45}${{SECRET}}'}}",
        BASE + "http: ${SECRET}",
        BASE + "publish: {variables: '${SECRET}'}",
        BASE + "alerts: {a: {when: '${SECRET}', raise: 1}}",
        BASE + KAFKA % "brokers: '${SECRET}'",
        BASE + "notify: {webhook: {url: '${SECRET}'}}",
        "model: model.json\ntime: {slice: 1m, zone: '${SECRET}'}",
        "model: ${SECRET}\ntime: {slice: 1m}",
    ],
)
def test_no_error_shows_a_value_from_the_environment(load, text, secret):
    with pytest.raises(streamdbn.StreamDBNError) as refusal:
        load(text, SECRET=secret)
    assert "hunt" not in str(refusal.value)


def test_aliases_that_multiply_are_expanded_once(load):
    levels = "".join(f"  - &n{level + 1} [*n{level}, *n{level}, *n{level}]\n" for level in range(40))
    with pytest.raises(streamdbn.ConfigError, match="unknown key 'spare'"):
        load(f"{BASE}spare:\n  - &n0 ['${{SET}}']\n{levels}", SET="value")
