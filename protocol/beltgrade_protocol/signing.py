"""Ed25519 signatures on deployments and commands, and the files of keys and certificates."""

from datetime import datetime
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import ValidationError

from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically
from beltgrade_protocol.orders import Command, Deployment
from beltgrade_protocol.topics import Topic
from beltgrade_protocol.wire import Payload

Signable = TypeVar("Signable", Deployment, Command)


class Envelope(Payload):
    signed: str  # the message's JSON, kept as text so that no re-encoding can change its bytes
    signature: bytes


def sign(message: Deployment | Command, key: Ed25519PrivateKey) -> bytes:
    """The topic is signed too, so a message is good for only one board and one purpose."""
    body = message.encode()
    signature = key.sign(message.topic.encode() + b"\n" + body)
    return Envelope(signed=body.decode(), signature=signature).model_dump_json().encode()


def verify(kind: type[Signable], payload: bytes, board: str, key: Ed25519PublicKey) -> Signable:
    if len(payload) > 2 * kind.max_bytes:
        raise BeltgradeError(f"oversized {kind.kind} message: over {2 * kind.max_bytes:,} bytes")
    try:
        envelope = Envelope.model_validate_json(payload)
        body = envelope.signed.encode()
        key.verify(envelope.signature, f"{Topic(board, 'down', kind.kind)}\n".encode() + body)
    except ValidationError:
        raise BeltgradeError(f"the {kind.kind} is unsigned or malformed") from None
    except InvalidSignature:
        raise BeltgradeError(
            f"the {kind.kind}'s signature is wrong: it was altered, is for another board, "
            "or was signed with another site's key"
        ) from None
    return kind.decode(body, board)


def ensure_private_key(path: Path) -> Ed25519PrivateKey:
    """Read the signing key, first making it if there is none. A key is never overwritten."""
    if not path.exists():
        pem = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        write_atomically(path, pem, 0o600)
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise BeltgradeError(f"{path} is not an Ed25519 private key; restore it from a backup")
    return key


def public_pem(key: Ed25519PrivateKey) -> bytes:
    return key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def read_public_key(path: Path) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(path.read_bytes())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise BeltgradeError(f"{path} is not an Ed25519 public key; copy the trainer's here")
    return key


def certificate_expiry(path: Path) -> datetime | None:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes()).not_valid_after_utc
    except (OSError, ValueError):
        return None  # the next attempt to connect says what is wrong with it
