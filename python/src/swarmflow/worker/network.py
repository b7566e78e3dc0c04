"""Addresses, credentials and gRPC channels."""

import ipaddress
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import grpc

DEFAULT_ADDRESS = "127.0.0.1:7433"
MAX_MESSAGE_BYTES = 64 << 20
# A peer that is frozen or cut off is noticed within the sum of these.
KEEPALIVE_MS = 2000
KEEPALIVE_TIMEOUT_MS = 5000

_CHANNEL_OPTIONS = {
    "grpc.min_reconnect_backoff_ms": 3000,  # It is the time allowed for connecting.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.keepalive_time_ms": KEEPALIVE_MS,
    "grpc.keepalive_timeout_ms": KEEPALIVE_TIMEOUT_MS,
    "grpc.http2.ping_timeout_ms": KEEPALIVE_TIMEOUT_MS,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.service_config_disable_resolution": 1,
    # A channel of its own connects at once, where a shared one may be waiting out a backoff.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
}


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"(\[[^/ ,]+\]|[^:/ ,]+):([0-9]{1,5})", text.strip())
        if not found or int(found[2]) > 65535:
            raise ValueError(f"'{text}' is not an address; write HOST:PORT, such as {DEFAULT_ADDRESS}")
        return cls(found[1].lower(), int(found[2]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def server_addresses(given: str = "") -> list[Address]:
    text = given or os.environ.get("SWARMFLOW_ADDRESS") or DEFAULT_ADDRESS
    return [Address.parse(part) for part in text.split(",")]


def _read_secret(path: str) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf") if path else b""
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None


def _check_pem(ca: str, cert: str, key: str) -> None:
    """gRPC would take any bytes, and then only fail to connect."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            context.load_verify_locations(ca)
    except ssl.SSLError:
        raise ValueError(f"{ca} holds no certificate in PEM format") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise ValueError(
            f"{cert} and {key} are not a PEM certificate and its key, without a password"
        ) from None


@dataclass(frozen=True)
class Credentials:
    """PEM texts and a bearer token, each of which may be empty."""

    ca: bytes = b""
    cert: bytes = b""
    key: bytes = field(default=b"", repr=False)
    token: str = field(default="", repr=False)

    @classmethod
    def read(cls, ca: str = "", cert: str = "", key: str = "", token_file: str = "") -> Self:
        """Reads the files with these paths. Raises ValueError if one is not what it should be."""
        if bool(cert) != bool(key):
            raise ValueError("a certificate and its key go together; give both --tls-cert and --tls-key")
        token = _read_secret(token_file).strip()
        if token_file and not re.fullmatch(rb"[!-~]{16,1024}", token):
            raise ValueError(f"the token in {token_file} must be 16 to 1024 ASCII characters without spaces")
        read = cls(_read_secret(ca), _read_secret(cert), _read_secret(key), token.decode())
        _check_pem(ca, cert, key)
        return read

    @classmethod
    def from_environment(cls) -> Self:
        names = ("TLS_CA", "TLS_CERT", "TLS_KEY", "TOKEN_FILE")
        return cls.read(*(os.environ.get(f"SWARMFLOW_{name}", "") for name in names))

    @property
    def metadata(self) -> list[tuple[str, str]]:
        return [("authorization", f"Bearer {self.token}")] if self.token else []


def open_channel(address: Address, credentials: Credentials) -> grpc.Channel:
    # With the scheme given, a host that is called "unix" is still a host.
    target, options = f"dns:///{address}", list(_CHANNEL_OPTIONS.items())
    if not credentials.ca and not credentials.cert:
        return grpc.insecure_channel(target, options)
    tls = grpc.ssl_channel_credentials(
        credentials.ca or None, credentials.key or None, credentials.cert or None
    )
    return grpc.secure_channel(target, tls, options)


def short_reason(error: grpc.RpcError) -> str:
    """gRPC wraps the reason for a failed connection in several layers of its own."""
    details = str(error.details())
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return "it does not answer"
    if "Connection refused" in details:
        return "connection refused"
    return details.partition("last error: ")[2] or details
