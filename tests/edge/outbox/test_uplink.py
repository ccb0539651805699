"""The uplink against a model of a bad network, on a simulated clock."""

import random
from collections import Counter

import pytest

from beltgrade_edge.outbox.spool import Spool
from beltgrade_edge.outbox.uplink import MAX_WINDOW, RESEND_S, Uplink
from beltgrade_protocol.orders import Ack, seq_ranges
from tests.edge.outbox.helpers import BOOT, entry

STEP_S = 0.1


class Network:
    backlog_bytes = 0

    def __init__(self, folder, loss=0.0):
        self.connected = self.trainer_up = True
        self.hangs_up_at = self.announced_limit = float("inf")
        self.never_acks = set()
        self.loss, self.chance = loss, random.Random(1)
        self.published, self.stored, self.queue = Counter(), set(), []
        self.now_s, self.seq, self.hang_ups, self.longest_queue = 0.0, 0, 0, 0
        self.spool = Spool(folder, 10**9)
        self.uplink = Uplink("b1", self.spool, self)

    def fits(self, topic, payload):
        return len(payload) <= self.announced_limit

    def publish(self, topic, payload):
        seq = int(payload.split()[1])
        self.published[seq] += 1
        if len(payload) > self.hangs_up_at:
            self.hang_ups += 1
        elif self.trainer_up and self.chance.random() >= self.loss:
            self.queue.append(seq)
        return True

    def add(self, kind="verdicts", size=100):
        self.uplink.add(*entry(kind, self.seq, size), self.now_s)
        self.seq += 1

    def run(self, seconds, adding=True, per_step=1000):
        for step in range(round(seconds / STEP_S)):
            hang_ups = self.hang_ups
            if adding and step % 10 == 0:
                self.add()
            self.uplink.catch_up(self.now_s)
            self.now_s += STEP_S
            if self.hang_ups != hang_ups:
                self.uplink.send_again(self.now_s)
            self.longest_queue = max(self.longest_queue, len(self.queue))
            taken, self.queue = set(self.queue[:per_step]) - self.never_acks, self.queue[per_step:]
            self.stored |= taken
            if taken and self.chance.random() >= self.loss:
                ack = Ack(board="b1", boot=BOOT, seqs=seq_ranges(list(taken)))
                self.uplink.acknowledged(ack, self.now_s)


def test_on_a_good_link_each_record_is_sent_once(tmp_path):
    network = Network(tmp_path)
    network.run(60)
    assert network.published == Counter(range(60))
    assert network.spool.empty


@pytest.mark.parametrize("loss", [0.05, 0.3])
def test_everything_arrives_though_records_and_acks_are_lost(tmp_path, loss):
    network = Network(tmp_path, loss)
    network.run(200)
    network.run(900, adding=False)
    assert network.stored == set(range(200))
    assert network.spool.empty


def test_with_no_trainer_nothing_is_trimmed_and_the_broker_is_not_flooded(tmp_path):
    network = Network(tmp_path)
    network.trainer_up = False
    network.run(600)
    assert set(network.published) == set(range(600))  # other subscribers still see everything
    assert network.published.total() <= 600 + 600 / RESEND_S
    network.trainer_up = True
    network.run(2)
    assert len(network.stored) > 590
    network.run(RESEND_S)
    assert network.stored == set(range(607))


def test_a_backlog_goes_at_the_pace_of_a_slow_trainer(tmp_path):
    network = Network(tmp_path)
    network.connected = False
    for _ in range(1000):
        network.add()
    network.connected = True
    network.run(110, adding=False, per_step=1)
    assert network.published == Counter(range(1000))
    assert network.longest_queue < MAX_WINDOW / 8


def test_a_record_that_is_never_acknowledged_holds_nothing_up(tmp_path):
    network = Network(tmp_path)
    network.connected, network.never_acks = False, {0, 1}
    network.run(100)
    network.connected = True
    network.run(600)
    assert network.stored == set(range(2, 700))
    assert network.published[0] < 15


@pytest.mark.parametrize(("limit", "hang_ups"), [("announced_limit", 0), ("hangs_up_at", 6)])
def test_frames_too_big_for_the_broker_wait_without_blocking_the_rest(tmp_path, limit, hang_ups):
    network = Network(tmp_path)
    setattr(network, limit, 100_000)
    for _ in range(5):
        network.add("frames", 200_000)
        network.run(20)
    assert len(network.stored) == 100
    assert network.hang_ups <= hang_ups
    assert network.uplink.too_big_bytes == 200_000
    setattr(network, limit, float("inf"))
    network.run(600, adding=False)
    assert len(network.stored) == 105
