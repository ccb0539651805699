import io

import pytest
from openpyxl import Workbook

from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.schema import read_uncalibrated
from beltgrade_provisioning.belts import read_belts
from beltgrade_provisioning.names import board_name
from tests.provisioning.helpers import add_belt, snapshot

CLEAN = """belt,recipe,address,speed_mm_s,mm_per_px,nozzle_pins
Línea 1,basmati,10.0.0.21/24,1200,0.125,17 27
2,jasmine,,800,0.2,17
"""
SAVED = """\ufeffBelts at the mill;;;;;\r
;;;;;\r
Name;Product;IP Address;Speed (mm/s);MM per px;Nozzle pins\r
;;;mm/s;-;\r
LINEA 1 ; basmati;10.0.0.21;1\xa0200,0;0,125;GPIO17, GPIO 27\r
;;;;;\r
2;jasmine;DHCP;800 mm/s;\uff10,2;17.0\r
Total;;;2000;;\r
"""


def belts_of(tmp_path, data):
    (tmp_path / "belts").write_bytes(data)
    return list(read_belts(tmp_path / "belts")[0].values())


def test_a_table_as_spreadsheets_save_it_reads_like_the_clean_one(tmp_path):
    clean = belts_of(tmp_path, CLEAN.encode())
    assert [(b.belt, b.nozzle_pins) for b in clean] == [("linea-1", (17, 27)), ("belt-2", (17,))]
    assert belts_of(tmp_path, SAVED.encode()) == clean
    book, saved = Workbook(), io.BytesIO()
    book.active.append(CLEAN.splitlines()[0].split(","))
    book.active.append(["Línea 1", "basmati", "10.0.0.21", 1200, 0.125, "17;27"])
    book.active.append([2, "jasmine", None, 800.0, 0.2, 17])
    book.save(saved)
    assert belts_of(tmp_path, saved.getvalue()) == clean


def test_rows_become_configs_and_a_second_run_changes_nothing(site, provision, tmp_path):
    table, common = tmp_path / "belts.csv", tmp_path / "common.toml"
    table.write_text(CLEAN)
    common.write_text(
        'model = "rice.model"\ncamera.fps = 120\npins.ready = 22\nfleet.spool_hours = 9\n'
        "[[nozzles]]\npin = 9\nlead_ms = 6\ndistance_mm = 250\n"
    )
    (tmp_path / "rice.model").write_bytes(b"weights")
    assert provision("boards", site.folder, table, "--config", common).count(" new\n") == 2
    board = site.board("Línea 1")
    config = read_uncalibrated(board.config)
    assert (config.recipe, config.belt.speed_mm_s, config.camera.fps) == ("basmati", 1200, 120)
    assert [(n.pin, n.lane, n.lead_ms) for n in config.nozzles] == [(17, 0, 6), (27, 1, 6)]
    assert config.model.read_bytes() == b"weights"
    assert (config.fleet.broker, config.fleet.spool_hours) == ("mqtts://trainer.plant:8883", 9)
    config.fleet.tls_context()
    assert "gpio=17,22,27=op,dl" in (board.setup / "system/beltgrade-pins.txt").read_text()

    before = snapshot(site.folder)
    assert provision("boards", site.folder, table, "--config", common).count("unchanged") == 2
    assert snapshot(site.folder) == before


FULL = """belt,recipe,address,gateway,ssid,password,country,camera,mm_per_px,nozzle_pins
a,rice,10.0.0.21,10.0.0.1,mill,hunter2hunter2,ES,ov9281,1.1250,17 27
"""


@pytest.fixture
def in_full(site, provision, tmp_path):
    (tmp_path / "full.csv").write_text(FULL)
    (tmp_path / "common.toml").write_text("pins.ready = 22\n[[nozzles]]\npin = 9\nlead_ms = 6\n")
    words = ("boards", site.folder, tmp_path / "full.csv", "--config", tmp_path / "common.toml")
    provision(*words)
    return words


def test_what_a_run_leaves_out_stays_and_a_blank_clears(site, provision, tmp_path, in_full):
    board = site.board("a")
    before, config = snapshot(board.card), read_uncalibrated(board.config)
    (tmp_path / "some.csv").write_text("belt,recipe\nA,rice\n")
    provision("boards", site.folder, tmp_path / "some.csv")
    provision("boards", site.folder, "--belt", "a", "--config", tmp_path / "common.toml")
    assert snapshot(board.card) == before
    provision("boards", site.folder, "--belt", "a", "--set", "recipe=")
    assert read_uncalibrated(board.config) == config.model_copy(update={"recipe": None})
    assert board.row_file.stat().st_mode & 0o777 == 0o600


def test_a_belt_with_no_stored_row_must_be_described_in_full_once(site, provision, in_full):
    site.board("a").row_file.unlink()
    before, one_value = snapshot(site.folder), ("--belt", "a", "--set", "recipe=beans")
    with pytest.raises(BeltgradeError, match=r"pins\.ready, address, gateway, wifi_name, camera"):
        provision("boards", site.folder, *one_value)
    assert snapshot(site.folder) == before
    provision(*in_full)
    assert "10.0.0.21" in provision("boards", site.folder, *one_value)


def test_an_unmeasured_belt_gets_no_invented_numbers(site, provision):
    provision("boards", site.folder, "--belt", "a", "--set", "camera=OV9281")
    board = site.board("a")
    config = read_uncalibrated(board.config)
    assert "speed_mm_s" not in config.belt.model_fields_set
    assert "distance_mm" not in config.nozzles[0].model_fields_set


def test_a_named_camera_takes_the_place_of_the_detected_one(site):
    def lines(board):
        return set((board.setup / "system/beltgrade-pins.txt").read_text().splitlines())

    named = lines(add_belt(site, "a", camera="OV9281"))
    assert named - lines(add_belt(site, "b")) == {"camera_auto_detect=0", "dtoverlay=ov9281"}


@pytest.mark.parametrize("cell", ["speed=3", "recipe", "belt=b"])
def test_a_wrong_cell_on_the_command_line_lists_the_columns(site, provision, cell):
    with pytest.raises(BeltgradeError, match="COLUMN=VALUE, for one of recipe, "):
        provision("boards", site.folder, "--belt", "a", "--set", cell)


def test_a_card_has_no_key_but_its_own(site):
    card = add_belt(site, "a").card
    holders = [path.name for path, (data, _) in snapshot(card).items() if b"PRIVATE KEY" in data]
    assert holders == ["board.key"]


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("", "GOOD", "row 3: good is in belts.csv, row 2 too"),
        ("", "Trainer", "uses the name 'trainer'"),
        ("recipe", "Total:,rice", "row of sums"),
        ("speed_mm_s", ",m/s", "row 3: the belt has no name"),
        ("speed_mm_s", "b,2 m/s", "no plain number"),
        ("", "Линия 1", "letters a-z"),
        ("recipe", "b,rice\nc,Rice", "row 4: 'Rice' is 'rice' above"),
        ("address", "b,10.0.0.2", "the site's server"),
        ("address", "b,10.0.0.9", "the address of older"),
        ("address", "b,10.0.0", "like 10.0.0.21/24"),
        ("adress", "b,10.0.0.5", "rename the column 'adress' to address"),
        ("address,gateway", "b,10.0.0.5,10.0.1.1", "outside 10.0.0.0/24"),
        ("speed_mm_s", "b,1.200", "two ways; write 1200 or 1.2000"),
        ("speed_mm_s", "b,inf", "row 3: speed_mm_s"),
        ("nozzle_pins", "b,15", "row 3: nozzles.0: pin 15 is high while a Pi boots"),
        ("nozzle_pins", "b,4", "row 3: nozzles.0: pin 4 is high while a Pi boots"),
        ("nozzle_pins,lanes", "b,17,2", "each of the 2 lanes"),
        ("camera", 'b,"ov9281\ngpio=17=op,dh"', "no camera overlay"),
        ("wifi_name,wifi_password", "b,mill,hunter2hunter2", "wifi_country"),
        ("wifi_name,wifi_password,wifi_country", "b,mill,hunter2,ES", "8 to 63"),
        ("config", "b,missing.toml", "row 3: .*missing.toml"),
        ("config", "b,bad.toml", "row 3: .*bad.toml: camera"),
    ],
)
def test_one_bad_row_is_named_and_nothing_is_written(
    site, provision, tmp_path, heading, cells, message
):
    add_belt(site, "older", address="10.0.0.9")
    (tmp_path / "bad.toml").write_text('camera = "picamera2"')
    (tmp_path / "belts.csv").write_text(f"belt,{heading}\ngood\n{cells}\n")
    with pytest.raises(BeltgradeError, match=message) as refusal:
        provision("boards", site.folder, tmp_path / "belts.csv")
    assert "hunter2" not in str(refusal.value)
    assert [board.name for board in site.boards()] == ["older"]


def test_names_cannot_carry_syntax_into_other_files(site):
    assert board_name("../+/#\nuser trainer") == "user-trainer"
    assert board_name("$(touch x); `y`") == "touch-x-y"
    recipe = "r\"] {{ 1 }} \\ #'$x"
    assert read_uncalibrated(add_belt(site, "a", recipe=recipe).config).recipe == recipe


def test_the_wifi_key_is_the_standards_test_vector(site):
    add_belt(site, "a", wifi_name="IEEE", wifi_password="password", wifi_country="es")
    psk = "f42c6fc52df0ebef9ebb4b90b38a5f902e83fe1b135a70e23aed762e9710a12e"
    holders = [
        path.name for path, (data, _) in snapshot(site.folder).items() if psk.encode() in data
    ]
    assert holders == ["beltgrade.nmconnection"]
