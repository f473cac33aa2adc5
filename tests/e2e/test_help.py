"""--help, the reference, the man page and completion say the same."""

import re
import shutil

import pytest

from launcher import ROOT


def words(text):
    return " ".join(text.split())


def test_the_reference_is_current(dtrain):
    current = dtrain("--help=markdown").stdout
    assert (ROOT / "docs/reference.md").read_text() == current, "run: dtrain --help=markdown > docs/reference.md"


def test_the_reference_equals_each_commands_help(dtrain):
    sections = dict(
        re.findall(r"^## dtrain (\w+)\n(.*?)(?=^## |\Z)", (ROOT / "docs/reference.md").read_text(), re.M | re.S)
    )
    overview = dtrain("--help").stdout
    assert list(sections) == re.findall(r"^  ([a-z]+)  ", overview, re.M)
    sections["bench"] = sections["train"] + sections["bench"]  # where both have a key, the later row holds
    for command, section in sections.items():
        shown = dtrain(command, "--help").stdout
        rows = re.findall(r"^- `((\w+)=\S+)`: (.*)", section, re.M)
        documented = dict({key: (term, meaning) for term, key, meaning in rows}.values())
        assert set(re.findall(r"^  (\w+=\S+)", shown, re.M)) == set(documented), command
        for term, meaning in documented.items():
            assert f"{term} {meaning}" in words(shown)


def test_version(dtrain):
    version = words(dtrain("--version").stdout)
    assert re.match(r"dtrain \d+\.\d+\.\d+ \(commit ([0-9a-f]{12}|unknown)", version)
    assert re.search(r"MPI v?\d.*OpenBLAS \d.*libsndfile \d", version)


@pytest.mark.skipif(not shutil.which("groff"), reason="needs groff")
def test_the_man_page_sets_without_warnings(dtrain, tmp_path):
    (tmp_path / "dtrain.1").write_text(dtrain("--help=man").stdout)
    page = dtrain.spawn(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "dtrain.1"]).finish()
    assert page.stderr == "" and "optimizer=sgd|adamw" in page.stdout


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("dtrain pre", ["predict", "prepare", "precision="]),
        ("dtrain train mi", ["missing=", "mixtures=", "mine.ini"]),
        ("dtrain mine.ini optimizer=", ["sgd", "adamw"]),
        ("dtrain predict a b c output=l", ["label"]),
        ("dtrain eval epo", []),
        ("BPtrain lra", ["lrate="]),
    ],
)
def test_completion(dtrain, tmp_path, line, offers):
    (tmp_path / "mine.ini").touch()
    script = dtrain("--help=bash").stdout + (
        "COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS=(${1//=/ = }); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))\n"
        '_dtrain; echo "${COMPREPLY[@]}"'
    )
    assert dtrain.spawn(["bash", "-c", script, "bash", line]).finish().stdout.split() == offers
