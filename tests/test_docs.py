import inspect
import re

import pytest
import yaml

import streamdbn
from streamdbn.inference.engine import Paths, Result
from streamdbn.learning.evaluate.report import Report
from streamdbn.learning.fit.fitting import Fitted
from streamdbn.operator.queries import ActiveTree
from streamdbn.publish.output import Output
from tests.support.places import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
API = (ROOT / "docs/api.md").read_text()
ENTRIES = dict(re.findall(r"^### `([\w.]+)(\(.*\))?`$", API, re.MULTILINE))  # each name's signature, if it has one
RETURNED = {kind.__name__: kind for kind in (ActiveTree, Fitted, Output, Paths, Report, Result)}


def find(name):
    owner, _, member = name.partition(".")
    found = RETURNED.get(owner) or getattr(streamdbn, owner)
    return getattr(found, member) if member else found


def signature_of(function):
    """With no annotations and no `self`, and with a function that is a default by its name."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def test_the_api_page_has_every_public_name():
    assert {name for name in ENTRIES if "." not in name} == set(streamdbn.__all__)


@pytest.mark.parametrize("name", ENTRIES)
def test_the_api_page_shows_the_real_signature(name):
    found = find(name)
    never_called = inspect.isclass(found) and issubclass(found, Exception | streamdbn.Model)
    assert ENTRIES[name] == ("" if never_called else signature_of(found))


def test_the_api_pages_attributes_exist():
    operator = streamdbn.Operator(ROOT / "config/pump.yaml")
    operator.process({"entity": "p7", "time": 1767261600, "vibration": 2.9})
    made = {"ActiveTree": operator.tree("p7")}  # its attributes are set when it is made
    attributes = re.findall(r"^\| `(\w+)\.(\w+)` \|", API, re.MULTILINE)
    assert {owner for owner, _ in attributes} >= RETURNED.keys()
    for owner, name in attributes:
        found = made.get(owner) or find(owner)
        assert hasattr(found, name) or name in found.__annotations__, (owner, name)


def test_the_library_page_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)), {})
    assert capsys.readouterr().out.startswith("(100, 500, 3)\n(100, 500)\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_the_compose_files_config_loads_and_its_workers_get_the_token(tmp_path):
    text = (ROOT / "docker/worker.yaml").read_text().replace("/etc/streamdbn", str(ROOT / "config"))
    (tmp_path / "worker.yaml").write_text(text)
    config = streamdbn.load_config(tmp_path / "worker.yaml")
    assert config.kafka.brokers == ["kafka:9092"]
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    for worker in ("worker-1", "worker-2"):
        assert config.http.token_env in services[worker]["environment"]
