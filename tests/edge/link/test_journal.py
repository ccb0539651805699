from beltgrade_edge.outbox import journal
from beltgrade_edge.outbox.journal import Journal
from tests.edge.link.helpers import BOOT, CLOCK, belt_verdict


def test_it_keeps_what_is_not_spooled_yet_and_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "FILE_S", 0)
    Journal(tmp_path, BOOT).note([belt_verdict(0, 1)], 1000)  # from before a reboot
    own = Journal(tmp_path, CLOCK)
    noted = [own.note([belt_verdict(mm, mm + 1)] * 2, 1000) for mm in range(100)]
    assert list(own.since(0)) == noted[-journal.MAX_FILES :]
    own.forget(noted[-3].first)
    assert list(own.since(0)) == noted[-3:] and len(list(tmp_path.iterdir())) == 3
    assert list(own.since(noted[-3].last)) == noted[-2:]


def test_a_torn_line_costs_only_itself_and_a_dead_disk_nothing(tmp_path):
    own = Journal(tmp_path, CLOCK)
    own.note([belt_verdict(0, 1)], 1000)
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    whole = own.note([belt_verdict(1, 2)], 1000)
    assert list(own.since(0)) == [whole]
    assert Journal(path, CLOCK).note(whole.verdicts, 1000).verdicts == whole.verdicts
