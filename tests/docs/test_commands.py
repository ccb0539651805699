"""Every command in the docs, against the real parser. Nothing is run."""

import re
import shlex
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pkgutil import resolve_name

import pytest
import typer

from tests.docs.pages import ROOT, blocks, each, inline

TARGETS = {
    name: package.target(name)
    for package in (entry.load() for entry in entry_points(group="beltgrade.commands"))
    for name in package.summaries
}
OPTION = re.compile(r"--?[a-z][\w-]*")


@cache
def command(name):
    app = resolve_name(TARGETS[name])
    if not isinstance(app, typer.Typer):
        function, app = app, typer.Typer(add_completion=False)
        app.command()(function)
    return typer.main.get_command(app)


def resolve(words):
    """The command that these words name, and the words that are left."""
    assert words[0] in TARGETS, f"there is no command {words[0]}"
    found, words = command(words[0]), words[1:]
    while hasattr(found, "commands") and words and re.fullmatch(r"[a-z][\w-]*", words[0]):
        assert words[0] in found.commands, f"there is no subcommand {words[0]}"
        found, words = found.commands[words[0]], words[1:]
    return found, words


def options(found):
    own = {"--help", *(name for p in found.params for name in (*p.opts, *p.secondary_opts))}
    return own.union(*map(options, getattr(found, "commands", {}).values()))


def check_names(words):
    """Prose may leave arguments out, or put placeholders for them."""
    found, rest = resolve(words)
    unknown = {word.split("=")[0] for word in rest if OPTION.match(word)} - options(found)
    assert not unknown, f"there is no option {unknown}"


def check_in_full(words):
    found, rest = resolve(words)
    if "--help" in rest:
        return
    assert not hasattr(found, "commands"), "it needs a subcommand"
    for parameter in found.params:
        parameter.type_descriptor.parameter_info.exists = False  # the reader's files
    # What the shell would fill in stands for a name or a number.
    found.make_context(words[0], [re.sub(r"^\$.*", "1", word) for word in rest])


def calls(script):
    """The arguments of each call of beltgrade in some shell text."""
    script = re.sub(r"(?ms)<<'?(\w+)'?([^\n]*\n).*?^\1$", r"\2", script.replace("\\\n", " "))
    script = re.sub(r"\d>", ">", script)
    for start in re.finditer(r"(?m)(?:^\s*|[(|;&] ?|\bdo |\bsudo )beltgrade (?=(.*))", script):
        lexer = shlex.shlex(start[1], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        for word in lexer:
            if word and not word.strip(lexer.punctuation_chars):
                break
            words.append(word)
        yield words


def typed(page):
    prompts = re.findall(r"(?m)^\$ (.*)", "".join(blocks(page, "console")))
    return "\n".join([*blocks(page, "sh"), *prompts])


def problems(check, commands):
    found = []
    for words in commands:
        try:
            if words and words[0] not in ("--help", "--version", "COMMAND"):
                check(words)
        except (AssertionError, typer.TyperException) as error:
            reason = error.format_message() if hasattr(error, "format_message") else error
            found.append(f"{shlex.join(words)}: {reason}".splitlines()[0])
    return found


@each()
def test_commands_to_be_typed_parse(page):
    assert problems(check_in_full, calls(typed(page))) == []


@each()
def test_commands_and_options_in_the_text_exist(page):
    spans = [token.content.split() for token in inline(page, "code_inline")]
    named = [words[1:] for words in spans if words[0] == "beltgrade"]
    named += [words for words in spans if words[0] in TARGETS]
    assert problems(check_names, named) == []
    alone = {words[0].split("=")[0] for words in spans if words[0].startswith("--")}
    assert alone - {"--version"}.union(*(options(command(name)) for name in TARGETS)) == set()


@each()
def test_modules_and_make_targets_exist(page):
    text = "\n".join([typed(page), *(token.content for token in inline(page, "code_inline"))])
    modules = re.findall(r"python -m ([a-z]\w*(?:\.[a-z]\w*)*)", text)
    assert [name for name in modules if not find_spec(name)] == []
    targets = re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)^make ([a-z]+)", text)) <= set(targets)


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("beltgrade trian photos", "no command trian"),
        ("sudo beltgrade fleet armed a", "no subcommand armed"),
        ("beltgrade fleet", "needs a subcommand"),
        ("X=$(beltgrade grade)", "Missing argument"),
        ("true && beltgrade inspect a \\\n  --jsno", "--jsno"),
        ("beltgrade inspect a b  # two", "extra argument"),
        ("for n in 1 2; do beltgrade demo --belts many & done", "--belts"),
    ],
)
def test_a_wrong_command_is_caught(script, problem):
    [found] = problems(check_in_full, calls(script))
    assert problem in found
