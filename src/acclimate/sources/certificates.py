"""Decide which certificates a camera may show, and say why one was refused."""

import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import certifi

from acclimate.types import InputError

TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}


def trusted_file(ca_file: Path | None) -> str:
    """The FFmpeg in PyAV's wheel looks for the system's roots in the wrong place, so it is always given a file."""
    return str(ca_file or ssl.get_default_verify_paths().cafile or certifi.where())


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    file = trusted_file(ca_file)
    try:
        return ssl.create_default_context(cafile=file)
    except OSError as error:
        raise InputError(f"Cannot read certificates from {file}. Give a file in the PEM format.") from error


class Trust:
    """The certificates in `ca_file`, or else the public authorities, for one address."""

    def __init__(self, url: str, ca_file: Path | None, timeout: float) -> None:
        parts = urlsplit(url)
        self._host, self._port, self._timeout = parts.hostname, parts.port or TLS_PORTS[parts.scheme], timeout
        self._own_file = ca_file
        self._name: str | None = None
        self._context = tls_context(ca_file)
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As FFmpeg, which accepts cameras' plain certificates.

    def options(self) -> dict[str, str]:
        """What FFmpeg needs beside the file."""
        if self._own_file and self._name is None:
            with suppress(OSError):  # Connecting reports it.
                self._name = self._name_in_own_certificate(self._own_file)
        return {"verifyhost": self._name} if self._name else {}

    def refusal(self) -> str | None:
        """What is wrong with the certificate, if anything. FFmpeg says only "Input/output error"."""
        try:
            self._handshake(check_name=not self._name)
        except ssl.SSLCertVerificationError as error:
            return (
                f"its certificate is not trusted ({error.verify_message.rstrip('.')}); "
                "if it is the camera's own, save it to a file and give that as --ca-file"
            )
        except OSError:
            pass
        return None

    def _name_in_own_certificate(self, file: Path) -> str:
        """A camera's certificate seldom names its address. If the file holds that very one, any name in it will do."""
        details, binary = self._handshake(check_name=False)
        body = "".join(ssl.DER_cert_to_PEM_cert(binary).splitlines()[1:-1])
        if body not in "".join(file.read_text("latin-1").split()):
            return ""
        names = [name for kind, name in details.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
        names += [name for part in details["subject"] for kind, name in part if kind == "commonName"]
        return names[0] if names else ""

    def _handshake(self, check_name: bool) -> tuple[Any, Any]:
        self._context.check_hostname = check_name
        with (
            socket.create_connection((self._host, self._port), self._timeout) as plain,
            self._context.wrap_socket(plain, server_hostname=self._host) as secure,
        ):
            return secure.getpeercert(), secure.getpeercert(binary_form=True)
