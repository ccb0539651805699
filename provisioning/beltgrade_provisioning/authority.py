"""The site's certificate authority. It keeps all that it issues, so that all can be revoked."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from beltgrade.errors import BeltgradeError
from beltgrade_provisioning.writing import SECRET, put

AUTHORITY_LIFE = timedelta(days=30 * 365)
# With the backdating, under the 825 days beyond which Apple's browsers refuse a certificate.
LIFE = timedelta(days=730)
BACKDATING = timedelta(days=60)  # a board with no clock battery wakes in the past
PEM = serialization.Encoding.PEM


def now() -> datetime:
    return datetime.now(UTC)


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise BeltgradeError(f"{path} is not a certificate; restore it from a backup") from None


def ensure_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Read a key, first making it if there is none. A key is never overwritten."""
    if not path.exists():
        pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        put(path, pem, SECRET)
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise BeltgradeError(f"{path} is not a private key; restore it from a backup")
    return key


def refuse_lost_key(key_file: Path, public_file: Path) -> None:
    """Boards trust the public half, so a new key in its place would cut every one of them off."""
    if public_file.exists() and not key_file.exists():
        raise BeltgradeError(f"{key_file} is missing; restore it from a backup")


class Authority:
    def __init__(self, folder: Path, crl_file: Path) -> None:
        self._issued, self._crl_file = folder / "issued", crl_file
        self._key = ensure_key(folder / "ca.key")
        path = folder / "ca.crt"
        if not self._issued.exists() and not crl_file.exists():
            self._write_crl([])  # never later, which would let revoked boards back in
        if not path.exists():
            put(path, self._own_certificate().public_bytes(PEM))
        self.pem = path.read_bytes()

    def ensure(self, path: Path, name: str, hosts: Sequence[str] = ()) -> bool:
        """See that NAME.crt and NAME.key exist: a server's with `hosts`, else a client's."""
        key = ensure_key(path.with_suffix(".key")).public_key()
        if path.exists():
            certificate = read_certificate(path)
            if certificate.public_key() == key and _hosts(certificate) == _general_names(hosts):
                return False
        self._issue(path, name, key, _general_names(hosts))
        return True

    def renew(self, path: Path) -> None:
        """The key stays, so no secret has to travel. The old certificate holds until it expires."""
        old = read_certificate(path)
        key = old.public_key()
        assert isinstance(key, ec.EllipticCurvePublicKey)
        name = old.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value
        self._issue(path, str(name), key, _hosts(old))

    def revoke(self, name: str) -> None:
        """Every certificate that the name has had so far, since a thief may hold an older one."""
        serials = {int(path.stem, 16) for path in (self._issued / name).glob("*.crt")}
        if not serials <= (revoked := self._revoked()):
            self._write_crl(sorted(serials | revoked))

    def is_revoked(self, path: Path) -> bool:
        return read_certificate(path).serial_number in self._revoked()

    def _revoked(self) -> set[int]:
        try:
            entries = x509.load_pem_x509_crl(self._crl_file.read_bytes())
        except (ValueError, FileNotFoundError):
            raise BeltgradeError(
                f"{self._crl_file} is missing or damaged; restore it from a backup"
            ) from None
        return {entry.serial_number for entry in entries}

    @property
    def _name(self) -> x509.Name:
        # Named after its key, so that a browser can trust two sites at once.
        mark = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key()).digest.hex()[:8]
        return _named(f"beltgrade site {mark}")

    def _own_certificate(self) -> x509.Certificate:
        builder = self._start(self._name, self._key.public_key(), AUTHORITY_LIFE, authority=True)
        return builder.sign(self._key, hashes.SHA256())

    def _issue(
        self, path: Path, name: str, key: ec.EllipticCurvePublicKey, hosts: list[x509.GeneralName]
    ) -> None:
        # One purpose each, so that a board cannot pose as the broker, nor a server as a client.
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = self._start(_named(name), key, LIFE, authority=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        certificate = builder.sign(self._key, hashes.SHA256())
        pem = certificate.public_bytes(PEM)
        put(self._issued / name / f"{certificate.serial_number:x}.crt", pem)
        put(path, pem)

    def _start(
        self, subject: x509.Name, key: ec.EllipticCurvePublicKey, life: timedelta, authority: bool
    ) -> x509.CertificateBuilder:
        """Python 3.13 refuses a certificate that lacks any of these extensions."""
        usage = x509.KeyUsage(
            digital_signature=not authority,
            key_cert_sign=authority,
            crl_sign=authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(subject)
            .public_key(key)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now() - BACKDATING)
            .not_valid_after(now() + life)
            .add_extension(x509.BasicConstraints(authority, 0 if authority else None), True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
            .add_extension(signer, critical=False)
        )

    def _write_crl(self, serials: Sequence[int]) -> None:
        # An expired list would shut everyone out, so it lasts as long as the authority.
        builder = (
            x509.CertificateRevocationListBuilder()
            .issuer_name(self._name)
            .last_update(now() - BACKDATING)
            .next_update(now() + AUTHORITY_LIFE)
        )
        for serial in serials:
            entry = x509.RevokedCertificateBuilder().serial_number(serial).revocation_date(now())
            builder = builder.add_revoked_certificate(entry.build())
        put(self._crl_file, builder.sign(self._key, hashes.SHA256()).public_bytes(PEM))


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _general_names(hosts: Sequence[str]) -> list[x509.GeneralName]:
    names: list[x509.GeneralName] = []
    for host in dict.fromkeys(hosts):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            names.append(x509.DNSName(host))
    return names


def _hosts(certificate: x509.Certificate) -> list[x509.GeneralName]:
    found = (e.value for e in certificate.extensions)
    return [name for v in found if isinstance(v, x509.SubjectAlternativeName) for name in v]
