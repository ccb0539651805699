from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from beltgrade_edge.outbox.status import certificate_alarms


@pytest.mark.parametrize(("days", "raised"), [(-1, True), (59, True), (61, False)])
def test_a_certificate_raises_an_alarm_60_days_before_it_expires(tmp_path, days, raised):
    key, nobody = Ed25519PrivateKey.generate(), x509.Name([])
    expires = (datetime.now(UTC) + timedelta(days)).replace(tzinfo=None)
    builder = x509.CertificateBuilder(
        nobody, nobody, key.public_key(), 1, expires - timedelta(365), expires
    )
    (tmp_path / "cert").write_bytes(builder.sign(key, None).public_bytes(Encoding.PEM))
    alarms = certificate_alarms(tmp_path / "cert")
    assert [alarm.code for alarm in alarms] == ["certificate"] * raised
    assert all(str(expires.date()) in alarm.text for alarm in alarms)
    assert certificate_alarms(None) == certificate_alarms(tmp_path / "missing") == []
