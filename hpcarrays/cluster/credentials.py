"""The key that lets a process into a cluster, whose scheduler runs any code that it is sent."""

from __future__ import annotations

import datetime
from pathlib import Path

from distributed import Security
from distributed.comm.addressing import parse_address, parse_host_port

from hpcarrays.cluster import private_files
from hpcarrays.cluster.tls import Credentials

LOOPBACK = "127.0.0.1"

_CERTIFICATE = "-----BEGIN CERTIFICATE-----"


def new_credentials() -> Security:
    """A fresh key for one cluster, which its scheduler, workers and clients all hold.

    `Security.temporary()` does the same with RSA, whose keys are slow to make, load and use.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "hpcarrays")])
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))  # Another node's clock may be behind.
        .not_valid_after(now + datetime.timedelta(days=3650))
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return _security(secret.decode(), certificate.public_bytes(pem).decode())


def save_credentials(address: str, security: Security) -> Path | None:
    """Let this user's other processes join the local cluster at `address`."""
    keys = security.get_tls_config_for_role("client")
    return private_files.write(_file_name(address), keys["key"] + keys["cert"])


def saved_credentials(address: str) -> Security | None:
    """Those of this user's local cluster at `address`, if that is what it is."""
    host, _ = parse_host_port(parse_address(address)[1], default_port=0)
    text = private_files.read(_file_name(address)) if host in (LOOPBACK, "localhost") else None
    if not text:
        return None
    key, start, rest = text.partition(_CERTIFICATE)
    return _security(key, start + rest)


def _file_name(address: str) -> str:
    return f"{parse_host_port(parse_address(address)[1], default_port=0)[1]}.pem"


def _security(key: str, certificate: str) -> Security:
    roles = ("client", "scheduler", "worker")
    return Credentials(  # type: ignore[no-untyped-call]
        require_encryption=True,
        tls_ca_file=certificate,
        **{f"tls_{role}_key": key for role in roles},
        **{f"tls_{role}_cert": certificate for role in roles},
    )
