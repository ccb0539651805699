"""How a board or the trainer reaches its broker."""

import ipaddress
import ssl
from typing import Self
from urllib.parse import urlsplit

from pydantic import model_validator

from beltgrade.io.config_files import ConfigPath, Section


class BrokerConfig(Section):
    broker: str  # mqtts://HOST[:PORT], or mqtt://HOST[:PORT] on loopback
    ca_file: ConfigPath | None = None
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None

    @property
    def tls(self) -> bool:
        return urlsplit(self.broker).scheme == "mqtts"

    @property
    def host(self) -> str:
        return urlsplit(self.broker).hostname or ""

    @property
    def port(self) -> int:
        return urlsplit(self.broker).port or (8883 if self.tls else 1883)

    def tls_context(self) -> ssl.SSLContext:
        assert self.cert_file is not None
        context = ssl.create_default_context(cafile=self.ca_file)
        context.load_cert_chain(self.cert_file, self.key_file)
        return context

    @model_validator(mode="after")
    def _secure(self) -> Self:
        url = urlsplit(self.broker)
        if url.username is not None:
            raise ValueError("broker must hold no user name; a certificate identifies the client")
        if url.scheme not in ("mqtt", "mqtts") or not self.host or not self.port:
            raise ValueError(f"broker must look like mqtts://HOST:8883, not {self.broker!r}")
        files = (self.ca_file, self.cert_file, self.key_file)
        if self.tls and not all(files):
            raise ValueError("an mqtts:// broker needs ca_file, cert_file and key_file")
        if not self.tls and any(files):
            raise ValueError("certificates are given but would go unused; write mqtts://")
        if not self.tls and not is_loopback(self.host):
            raise ValueError(
                f"{self.host} is not this machine, so it needs TLS: write mqtts://{self.host} and "
                "give ca_file, cert_file and key_file (`beltgrade provision` makes them)"
            )
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
