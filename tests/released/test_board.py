"""The config and state folder of a 0.2.0 board that was killed while its trainer was away."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.released.helpers import STORED, assert_kept, beltgrade, stored_json, wait_until

RECORDS = ("boot", "verdicts", "vectors", "frames", "alarms", "losses", "rollout", "calibration")
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def unpack_board(folder, port, rebooted):
    """A journal counts only until the kernel restarts, so without a reboot it gets our clock."""
    shutil.copytree(STORED / "board", folder)
    config, link = folder / "board.toml", folder / "board.state" / "link"
    config.write_text(re.sub(r"127\.0\.0\.1:\d+", f"127.0.0.1:{port}", config.read_text()))
    mark = (link / "bookmark").read_text()
    old = json.loads(mark)["clock"]
    new = "0" * 16 if rebooted else BOOT_ID.read_text().replace("-", "")[:16]
    (link / "bookmark").write_text(mark.replace(old, new))
    for path in list((link / "journal").iterdir()):
        path.rename(path.with_name(path.name.replace(old, new)))
    return config


def acknowledge_all(peer):
    """Play the trainer. Returns the records so far, by kind, boot and sequence number."""
    records = {
        f"{kind} {record['boot']} {record['seq']}": record
        for kind in (*RECORDS, "rejects")
        for record in peer.heard(f"/up/{kind}")
    }
    for boot in {record["boot"] for record in records.values()}:
        seqs = [[r["seq"]] * 2 for r in records.values() if r["boot"] == boot]
        ack = {"v": 1, "board": "line-1", "boot": boot, "seqs": seqs}
        peer.say("beltgrade/v1/line-1/down/ack", json.dumps(ack))
    return records


def of_boot(records, kind, boot):
    found = [r for name, r in records.items() if name.startswith(f"{kind} {boot} ")]
    return sorted(found, key=lambda record: record["seq"])


@pytest.mark.parametrize("rebooted", [False, True], ids=["restarted", "rebooted"])
def test_a_board_comes_back_as_it_was_and_delivers_everything(rebooted, tmp_path, peer, start):
    if not (rebooted or BOOT_ID.exists()):
        pytest.skip("this system does not name its monotonic clock")
    old = stored_json("board-recovered.json.gz")
    assert {name.split()[0] for name in old["spool"]} == set(RECORDS)
    config = unpack_board(tmp_path / "board", peer.port, rebooted)
    board = start("run", config)

    def delivered():
        assert board.poll() is None
        records, online = (
            acknowledge_all(peer),
            [s for s in peer.heard("/up/status") if s["online"]],
        )
        if online and records.keys() >= old["spool"].keys():
            boot = online[-1]["boot"]
            batches = of_boot(records, "verdicts", boot)
            enough = len(batches) >= (1 if rebooted else len(old["journal"]))
            if enough and batches[-1]["seq"] and of_boot(records, "boot", boot):
                seqs = {r["seq"] for r in records.values() if r["boot"] == boot}
                if seqs.issuperset(range(batches[-1]["seq"])):
                    return records, online[-1]
        return None

    records, status = wait_until(delivered)
    assert_kept(old["status"], status, "status")
    assert_kept(old["spool"], records, "spool")
    assert not of_boot(records, "losses", status["boot"])
    (boot,) = of_boot(records, "boot", status["boot"])
    assert_kept(old["boot"]["rebooted" if rebooted else "restarted"], boot, "boot")
    batches = of_boot(records, "verdicts", status["boot"])
    if rebooted:
        assert batches[0]["start_s"] != old["journal"][0]["start_s"]
    else:
        assert_kept(old["journal"], batches[: len(old["journal"])], "journal")
    assert "speed_mm_s: 160.0" in beltgrade("calibrate", "show", config)
    board.kill()  # a clean stop would wait for acknowledgements


def test_a_new_board_obeys_what_the_trainer_said(tmp_path, peer, start):
    config = unpack_board(tmp_path / "board", peer.port, rebooted=True)
    shutil.rmtree(config.with_suffix(".state") / "link")
    messages = stored_json("messages.json.gz")
    board = start("run", config)
    wait_until(lambda: peer.heard("/up/health"))

    def pass_on(kind):
        peer.say(topic := f"beltgrade/v1/line-1/down/{kind}", messages[topic])
        return json.loads(messages[topic])

    pass_on("ack")
    command = json.loads(pass_on("command")["signed"])
    (reply,) = wait_until(lambda: peer.heard("/up/reply"))
    # It was signed for an earlier boot, and that alone is wrong with it.
    assert "restarted" in reply["reason"]
    assert (reply["command"], reply["done"]) == (command["id"], False)
    deployment = json.loads(pass_on("deployment")["signed"])
    wait_until(lambda: peer.heard("/up/fetch"))
    pass_on("chunk")
    outcome = wait_until(lambda: peer.heard("/up/rollout"))[0]
    assert (outcome["state"], outcome["model"]) == ("adopted", deployment["model"]["sha256"])
    board.kill()
