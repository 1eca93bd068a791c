import re

import pytest

import streamdbn
from tests.support.broker import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def test_the_compose_files_config_loads(tmp_path):
    text = (ROOT / "docker/worker.yaml").read_text().replace("/etc/streamdbn", str(ROOT / "config"))
    (tmp_path / "worker.yaml").write_text(text)
    assert streamdbn.load_config(tmp_path / "worker.yaml").kafka.brokers == ["kafka:9092"]
