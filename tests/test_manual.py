"""The manual and the help, held to the code."""

import json
import re
import shlex

import pytest
import typer
from typer.testing import CliRunner

from analysis.formats.advice import Advised
from analysis.formats.capacity import Capacity
from analysis.formats.collection import MatrixResult, ResultIndex
from analysis.formats.comparison import Comparison
from analysis.formats.history import History
from analysis.formats.negotiation import Negotiation
from analysis.formats.nightly import Nightly
from analysis.formats.probe_result import ProbeResult
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.result import Result
from analysis.formats.speed import Speed
from bench.rig import ROOT
from lab.cli.help import bare_help
from lab.cli.main import app
from lab.cli.make import arguments_for
from lab.cli.reference import reference
from lab.commands.doctor import Diagnosis
from scenarios.directives import TUNING
from scenarios.scenario import KEYS
from scenarios.studies import STUDIES
from tests.rig import in_process

COMMANDS = typer.main.get_command(app).commands
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DOCUMENTS = {
    "profile": ProcessProfile,
    "probe": ProbeResult,
    "compare": Comparison,
    "matrix": MatrixResult,
    "report": ResultIndex,
    "speed": Speed,
    "negotiate": Negotiation,
    "advise": Advised,
    "capacity": Capacity,
    "nightly": Nightly,
    "doctor": Diagnosis,
    "history": History,
}


def page(name):
    return (ROOT / "docs" / name).read_text()


def section(name, heading):
    return page(name).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def code_words(text):
    return {word for span in re.findall(r"`([\w.-]+)`", text) for word in span.split(".")}


def words_of(model):
    """Its keys at any depth, and the words that they can hold."""
    return set(re.findall(r'"([\w-]+)"', json.dumps(model.model_json_schema(mode="serialization"))))


def shown_commands():
    for path in PAGES:
        for block in re.findall(r"(?s)```sh\n(.*?)```", path.read_text()):
            for line in block.replace("\\\n", " ").splitlines():
                words = shlex.split(line, comments=True)
                if len(words) < 2:
                    continue
                if words[0] == "ovpnlab" and words[1] in COMMANDS:
                    yield words[1:]
                elif words[0] == "make" and words[1] in (*COMMANDS, "scenario"):
                    variables = dict(word.split("=", 1) for word in words[2:])
                    yield arguments_for(words[1].replace("scenario", "run"), variables)


def test_the_manuals_commands_have_only_flags_that_exist():
    shown = list(shown_commands())
    assert {words[0] for words in shown} == set(COMMANDS)
    for name, *words in shown:
        flags = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
        used = {word.partition("=")[0] for word in words if word[:2] == "--"}
        assert used <= {*flags, "--", "--help"}


def anchors(path):
    text = re.sub(r"(?s)```.*?```", "", path.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", text)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_to_a_file_and_a_heading(path):
    for file, heading in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists() and (not heading or heading in anchors(target)), (file, heading)


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked == {path.name for path in PAGES[1:]}


def test_the_reference_is_what_the_code_writes():
    assert page("reference.md") == reference(), "Run `make reference`."


def test_the_lists_of_directives_and_studies_are_the_codes():
    assert code_words(section("scenarios.md", "Tuning directives")) - set(KEYS) == set(TUNING)
    assert set(re.findall(r"(?m)^\| \[?`([\w-]+)`", page("studies.md").split("\n## ")[0])) == set(
        STUDIES
    )


def test_the_table_of_a_results_keys_has_them_all_and_no_others():
    table = section("results.md", "result.json")
    rows = re.findall(r"(?m)^\| (`.*?) \|", table)
    assert code_words(" ".join(rows)) - {"client", "server"} == {
        *Result.model_fields,
        *Result.model_computed_fields,
    }
    assert code_words(table) <= words_of(Result)


@pytest.mark.parametrize("command", DOCUMENTS)
def test_the_keys_that_are_given_for_a_document_are_in_it(command):
    table = section("results.md", "The other documents")
    (row,) = re.findall(rf"(?m)^\| `{command}` \|(.*)", table)
    keys = code_words(re.sub(r"`\w+\.csv`", "", row))
    assert keys and keys <= words_of(DOCUMENTS[command])


@pytest.mark.parametrize("command", COMMANDS)
def test_each_commands_help_is_short_and_has_an_example_that_parses(command):
    brief, whole = (bare_help(app, [command, flag]) for flag in ("--help", "--help-all"))
    assert len(brief.splitlines()) <= (36 if command == "run" else 50)
    assert all(
        flag in whole
        for each in COMMANDS[command].params
        for flag in each.opts[:1]
        if flag[0] == "-"
    )
    example = COMMANDS[command].help.partition("Example: ")[2]
    _, name, *words = shlex.split(example.replace("$(pidof -s openvpn)", "1"))
    assert name == command and COMMANDS[command].make_context(command, words)


def test_help_all_measures_nothing(tmp_path):
    assert "--link-mtu" in in_process("run", "--proto=tcp", "--help-all", cwd=tmp_path).stdout
    assert not list(tmp_path.iterdir())


def test_the_commands_that_a_key_names_exist():
    named = {name for key in KEYS.values() for name in (*key.not_for, *key.also_for)}
    assert named and named <= set(COMMANDS)


def test_the_shell_completes_a_keys_flag_and_its_values():
    def completions(*words):
        typed = {"COMP_WORDS": " ".join(["ovpnlab", *words]), "COMP_CWORD": str(len(words))}
        env = {"_OVPNLAB_COMPLETE": "complete_bash", **typed}
        return CliRunner().invoke(app, env=env, prog_name="ovpnlab").stdout.split()

    assert completions("run", "--link-mt") == ["--link-mtu"]
    assert completions("speed", "--arch", "a") == ["aarch64", "armv7"]
