import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.settings import read_settings


def read(folder, text):
    (folder / "trainer.toml").write_bytes(text.encode())
    return read_settings(folder)


def test_no_file_means_sqlite_and_loopback(tmp_path):
    settings = read_settings(tmp_path / "new")
    assert (settings.mqtt, settings.web.url()) == (None, "http://127.0.0.1:8080")
    assert settings.database_url.database == str(tmp_path / "new/fleet.db")


def test_paths_start_at_the_folder_and_notepad_may_have_saved_it(tmp_path):
    text = (
        '\ufeff[web]\r\nhost = "::"\r\nname = "qa"\r\ncert_file = "a.crt"\r\nkey_file = "a.key"\r\n'
    )
    web = read(tmp_path, text).web
    assert (web.cert_file, web.url()) == (tmp_path / "a.crt", "https://qa:8080")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("version = 2\nnew_key = 1", "version 2.*upgrade"),
        ('[web]\nhost = "0.0.0.0"', "unencrypted"),
        ('[web]\nhost = ""', "unencrypted"),
        ('[web]\ncert_file = "a.crt"', "both"),
        ('[mqtt]\nbroker = "mqtt://broker.invalid"', "needs TLS"),
        ("[retention]\nverdict_hour = 3", "did you mean 'verdict_hours'"),
        ("[retention]\nvectors = 0", "retention.vectors"),
        ("ingest_workers = 2", "needs PostgreSQL"),
        ('database = "mysql://qa:hunter2@db.invalid/x"\ningest_workers = 2', "needs PostgreSQL"),
        ('timezone = "Mars/Olympus"', "no time zone"),
        ('folder = "/"', "unknown key"),
        ("port 8080", "not valid TOML"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, text, complaint):
    with pytest.raises(BeltgradeError, match=complaint) as refusal:
        read(tmp_path, text)
    assert "trainer.toml" in str(refusal.value)
    assert "\n" not in str(refusal.value) and "hunter2" not in str(refusal.value)
