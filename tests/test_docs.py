"""The manual's commands exist, its links lead somewhere, and the blocks that it fences with `run` work."""

import ast
import os
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest
import typer

from mlhw import cli, lab

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    """Each fenced block's language, what follows the language, and its text."""
    return re.findall(r"^ *```(\w+) ?([^\n]*)\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    """Every mlhw command on a page, in a shell block or in a sentence."""
    scripts = [text.replace("\\\n", " ") for language, _, text in blocks(page) if language == "sh"]
    found = [
        line for script in scripts for line in re.findall(r"(?:^|[ /])mlhw ([a-z][^\n|;&>]*)", script, re.MULTILINE)
    ]
    return found + re.findall(r"`mlhw ([a-z][^`|]*)`", page.read_text(encoding="utf-8"))


def before_the_scripts_own(command, words):
    """The words that are mlhw's. Those after `--`, or after the script that `measure` is given, are the script's."""
    return list(takewhile(lambda word: word != "--" and not (command == "measure" and word.endswith(".py")), words))


@each_page
def test_every_command_and_flag_exists(page):
    for line in commands(page):
        command, words = typer.main.get_command(cli.app), shlex.split(line, comments=True)
        while words and getattr(command, "commands", None):
            assert words[0] in command.commands, f"mlhw {line}"
            command = command.commands[words.pop(0)]
        words = before_the_scripts_own(command.name, words)
        flags = {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
        assert {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} <= flags, f"mlhw {line}"


@each_page
def test_python_examples_use_only_the_public_api(page):
    for tree in (ast.parse(text) for language, _, text in blocks(page) if language == "python"):
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "lab":
                assert node.attr in lab.__all__


@each_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(b[1] == "run" for b in blocks(page))], ids=lambda p: p.name
)
@pytest.mark.slow
def test_the_examples_work(page, tmp_path):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, rest, text in blocks(page):
        if rest.startswith("file="):
            (tmp_path / rest.removeprefix("file=")).write_text(text, encoding="utf-8")
        elif rest == "run":
            command = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
            done = subprocess.run(
                [*command, "-c", text], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
            )
            assert done.returncode == 0, text + done.stdout + done.stderr


@each_page
def test_every_source_file_that_is_named_exists(page):
    text = page.read_text(encoding="utf-8")
    if page.name == "architecture.md":
        named = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", text)
    else:
        named = re.findall(r"`((?:mlhw|app|data|scripts|tests|benchmarks|examples)/[\w/.-]*)`", text)
    assert [name for name in named if not any((folder / name).exists() for folder in (ROOT, ROOT / "mlhw"))] == []
