"""Execute the examples in the documentation, and check its links and generated pages.

The Python blocks of a page run in order, in one namespace and one empty directory. On the line
before a block, `<!-- fragment -->` disables execution, and `<!-- file: NAME -->` writes the block
to that file. TOML blocks are validated as scenarios, and shell blocks against the CLI's options.
"""

import inspect
import re
import shlex
import sys
import textwrap
import tomllib
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pytest
import typer

from gridplug import InputError, hookspecs
from gridplug.cli import app
from gridplug.host.factory import build_constructor_arguments, import_plugin
from gridplug.host.signature_validation import HOOKS
from gridplug.host.specs import build_plugin_specs
from gridplug.scenario.loader import load_scenario
from gridplug.testing import check
from scripts.generate_reference import OUTPUT_DIRECTORY, PAGE_GENERATORS

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
HOOKS_PAGE = ROOT / "docs" / "reference" / "hooks.md"
TRAINING_PAGE = ROOT / "docs" / "guides" / "training.md"
LIFECYCLE_HOOKS = ("on_start", "on_finish")
BLOCK_PATTERN = re.compile(
    r"^(?: *<!-- *(?P<marker>[^\n]*?) *-->\s*\n)?(?P<indent> *)```(?P<language>\w*)[^\n]*\n"
    r"(?P<code>.*?)^(?P=indent)```",
    re.M | re.S,
)

parametrize_pages = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(ROOT))
)


class CodeBlock(NamedTuple):
    language: str
    marker: str
    code: str
    line_number: int

    @property
    def file_name(self):
        return self.marker.removeprefix("file:").strip() if self.marker.startswith("file:") else ""


def read_code_blocks(page):
    text = page.read_text(encoding="utf-8")
    for match in BLOCK_PATTERN.finditer(text):
        line_number = text.count("\n", 0, match.start("code"))
        code = textwrap.dedent(match["code"])
        yield CodeBlock(match["language"], match["marker"] or "", code, line_number)


def run_examples(page, namespace):
    for block in read_code_blocks(page):
        assert block.marker in ("", "fragment") or block.file_name, (
            f"line {block.line_number}: unknown marker {block.marker!r}"
        )
        if block.file_name:
            Path(block.file_name).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file_name).write_text(block.code, encoding="utf-8")
        if block.language == "python":
            # The padding aligns traceback line numbers with the page.
            code = compile("\n" * block.line_number + block.code, page, "exec")
            if not block.marker:
                exec(code, namespace)
        elif block.language == "toml" and block.marker == "fragment":
            tomllib.loads(block.code)
        elif block.language == "toml":
            validate_scenario(tomllib.loads(block.code))
        elif block.language in ("sh", "bash", "console"):
            for line in block.code.replace("\\\n", " ").splitlines():
                validate_command(line.removeprefix("$ "))


def validate_scenario(tables):
    if "recording" not in tables:
        tables["grid"] = {"case": "case39"} | tables.get("grid", {})
    for spec in build_plugin_specs(load_scenario(tables).settings.plugins, Path.cwd()):
        # Plugins are not instantiated, because their settings may name files that do not exist.
        if not spec.source_path or spec.source_path.exists():
            build_constructor_arguments(spec, import_plugin(spec))


def validate_command(line):
    if not line.startswith("gridplug "):
        return
    command, tokens = typer.main.get_command(app), shlex.split(line, comments=True)[1:]
    while hasattr(command, "commands") and tokens and not tokens[0].startswith("-"):
        assert tokens[0] in command.commands, f"unknown command: {line}"
        command = command.commands[tokens.pop(0)]
    options = {"--help"}.union(*({*p.opts, *p.secondary_opts} for p in command.params))
    for token in tokens:
        if token in ("|", "&&", ";", ">"):
            break
        if option := re.match(r"\[?(--?[a-z][\w-]*)", token):
            assert option[1] in options, f"unknown option {option[1]}: {line}"


def read_prose(page):
    return BLOCK_PATTERN.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    prose = re.sub(r"`[^`]*`", "", read_prose(page))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            yield link


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """Provide an empty, importable working directory and a new `__main__` namespace."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    yield vars(sys.modules["__main__"])
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@parametrize_pages
def test_examples_run_without_errors(page, namespace):
    run_examples(page, namespace)


@parametrize_pages
def test_links_resolve_to_files_and_headings(page):
    assert list(find_broken_links(page)) == []


@pytest.mark.parametrize("file_name", PAGE_GENERATORS)
def test_generated_page_is_current(file_name):
    committed = (OUTPUT_DIRECTORY / file_name).read_text(encoding="utf-8")
    assert committed == PAGE_GENERATORS[file_name](), "run python scripts/generate_reference.py"


@pytest.mark.parametrize("hook", HOOKS)
def test_hook_reference_shows_signature(hook):
    parameters = ", ".join(inspect.signature(getattr(hookspecs, hook)).parameters)
    assert f"`{hook}({parameters})`" in read_prose(HOOKS_PAGE)


@pytest.mark.parametrize("hook", [hook for hook in HOOKS if hook not in LIFECYCLE_HOOKS])
def test_hook_example_is_short_and_passes_check(hook, namespace):
    blocks = read_code_blocks(TRAINING_PAGE if hook == "on_train" else HOOKS_PAGE)
    [example] = [block for block in blocks if f"def {hook}(" in block.code]
    assert len(example.code.splitlines()) <= 20
    exec(example.code, namespace)
    [plugin] = [value for value in namespace.values() if hasattr(value, hook)]
    check(plugin)


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("```python\n1 / 0\n```", ZeroDivisionError),
        ("<!-- fragment -->\n```python\ndef broken(\n```", SyntaxError),
        ("1. A step:\n\n   ```toml\n   [time]\n   stepz = 1\n   ```", InputError),
        ("```toml\n[plugins.dispatch]\nno_such_setting = 1\n```", InputError),
        ("```sh\ngridplug run day.toml --no-such-option\n```", AssertionError),
    ],
)
def test_run_examples_raises_for_invalid_example(text, expected_error, namespace):
    Path("page.md").write_text(text + "\n")
    with pytest.raises(expected_error):
        run_examples(Path("page.md"), namespace)


def test_find_broken_links_reports_missing_file_and_heading(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b.c`\n[1](#a-bc) [2](page.md#missing) [3](missing.md) [4](page.md)\n")
    assert list(find_broken_links(page)) == ["page.md#missing", "missing.md"]
