"""The manual's links lead somewhere, its commands are valid calls, and the README's code runs."""

import argparse
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands(page):
    text = page.read_text(encoding="utf-8")
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    for line in re.findall(r"^ *cwatr ([^>\n]*)", blocks, re.MULTILINE):
        if "[" not in line:  # a synopsis
            command, *arguments = shlex.split(line, comments=True)
            parser = argparse.ArgumentParser()
            import_module(f"cwatr.cli.{command}").add_arguments(parser)
            parser.parse_args(arguments)


def test_the_readmes_python_example_runs(bundle, photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CWATR_MODEL", str(bundle.folder))
    monkeypatch.chdir(tmp_path)
    shutil.copy(photos["cat"], "photo.jpg")
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert {"cat", "kitten"} & set(capsys.readouterr().out.split("\n")[0].split())
