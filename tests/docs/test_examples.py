"""Every example file in the docs loads in the product's own reader, and every program runs."""

import csv
import json
import re
import subprocess
import tomllib
from contextlib import closing

import pytest

from beltgrade.io.dataset import read_dataset
from beltgrade_edge.config.schema import read_uncalibrated
from beltgrade_hil.rig.bench import Bench
from beltgrade_hil.rig.scenario import Scenario, read_document
from beltgrade_provisioning.belts import read_belts
from beltgrade_trainer.fleet import recipes
from beltgrade_trainer.fleet.recipes import LabLimit
from beltgrade_trainer.labels import lab
from beltgrade_trainer.settings import SETTINGS_FILE, read_settings
from beltgrade_trainer.store.database import Store
from tests.docs.pages import ENVIRONMENT, ROOT, blocks, each, each_with, tokens

SMALLEST_BOARD = '\n[camera]\nsource = "folder"\npath = "photos"\n[pins]\ndriver = "simulated"\n'


@each()
def test_no_block_escapes_the_checks_by_its_language(page):
    languages = {token.info for token in tokens(page) if token.type == "fence"}
    assert languages <= {"", "text", "mermaid", "sh", "console", "toml", "csv", "json", "python"}


@each_with("sh")
def test_shell_blocks_are_shell(page):
    for block in blocks(page, "sh"):
        done = subprocess.run(["bash", "-n"], input=block, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")


@each_with("toml")
def test_configs_load(page, tmp_path):
    path = tmp_path / SETTINGS_FILE
    for block in blocks(page, "toml"):
        keys = tomllib.loads(block).keys()
        path.write_text(block + SMALLEST_BOARD if keys == {"fleet"} else block)
        if keys & {"camera", "fleet"}:
            assert read_uncalibrated(path).nozzles
        elif "summary" in keys:
            assert read_document(path, Scenario).seconds > 0
        elif "shell" in keys:
            assert read_document(path, Bench).shell
        else:
            assert read_settings(tmp_path).model_fields_set >= keys


@each_with("json")
def test_messages_are_json(page):
    assert all(map(json.loads, blocks(page, "json")))


def belts_read(path, _):
    belts, ignored = read_belts(path)
    assert ignored == ()
    return len(belts)


def grouped_images(path, rows):
    for name, *_ in rows[1:]:
        (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (path.parent / name).write_text(name)
    dataset = read_dataset(path.parent)
    assert len(set(dataset.groups)) == len({row[1] for row in rows[1:]})
    return len(dataset.groups)


def lab_results(path, rows):
    store = Store(read_settings(path.parent).database_url)
    limit = LabLimit(measurement=rows[0][-1], limit=5, at_or_below="good", above="reject")
    with closing(store), store.write() as db:
        recipes.create_recipe(db, "rice", classes=["good", "reject"], actor="test")
        lab.set_limit(db, "rice", limit, actor="test")
        return len(lab.plan_import(db, path.read_bytes(), path.name))


@each_with("csv")
def test_tables_are_read_whole(page, tmp_path_factory):
    for block in blocks(page, "csv"):
        path = tmp_path_factory.mktemp("table") / "index.csv"
        path.write_text(block)
        rows = list(csv.reader(block.splitlines()))
        reader = {"belt": belts_read, "file": grouped_images, "bag": lab_results}[rows[0][0]]
        assert reader(path, rows) == len(rows) - 1


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of a reader who has typed the training page's first commands."""
    folder = tmp_path_factory.mktemp("reader")
    script = blocks(ROOT / "docs/guides/training.md", "sh")[0]
    subprocess.run(["bash", "-euc", script], cwd=folder, env=ENVIRONMENT, check=True)
    return folder


@each_with("python")
def test_programs_run_and_print_what_their_comments_say(page, trained, monkeypatch, capsys):
    monkeypatch.chdir(trained)
    names = {"__name__": __name__}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
        printed = capsys.readouterr().out
        for promised in re.findall(r"(?m)^print\(.*\)  # (.*)", block):
            assert promised in printed
