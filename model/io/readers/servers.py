"""Parses PostgreSQL connection strings. Their secrets are removed at once, and shown nowhere.

The grammar is that of libpq, which is an optional dependency, so redaction cannot call it. It
also accepts the unescaped `@`, `/` and `?` that libpq would take for the end of a password.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ...core.errors import RulemillError

_SECRET_KEYS = (
    "password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key",
)  # fmt: skip
_CONNECTION_KEYS = ("host", "hostaddr", "port", "dbname", "user", "service", *_SECRET_KEYS)

_SCHEME = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_HOST = r"(?:\[[^\]/@]+\]|[^\[\]:/?@,]*)(?::[0-9]*)?"
_LOCATION = (
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)"
    r"(?!\?(?!\w*password=)\w+=[^/&]*@[^/&]*/)"  # in `me:1?a=b@db/shop`, 1 is not a port
    r"(?:/(?P<dbname>[^?@]*(?:@[^?/]*)?))?"
    r"(?:\?(?P<query>(?:[\w%]+=[^&]*(?:&|\Z))*))?"
)
# The user information is absent if the rest is valid without it, and else as short as possible.
_URL = re.compile(rf"(?:(?P<user>[^:/?]*?)(?::(?P<password>.*?))?@)??{_LOCATION}", re.DOTALL)
_PAIR = re.compile(
    r"\s*([a-z_]+)\s*=\s*+(?:'((?:[^'\\]|\\.)*+)'|(?!')((?:[^\s\\]|\\.)*+))", re.DOTALL
)
_PAIRS = re.compile(rf"(?:{_PAIR.pattern}){{2,}}", re.DOTALL)
_PAIRS_WITH_SECRET = re.compile(
    rf"(?=.*\b(?:{'|'.join(_SECRET_KEYS)})\s*=(?!=))"
    rf"(?:{'|'.join(_CONNECTION_KEYS)})\s*=(?!=).*\s[a-z_]+\s*=",
    re.DOTALL,
)
_OTHER_SECRET = re.compile(rf"\b(pwd|{'|'.join(_SECRET_KEYS)})\s*=[^;&]*", re.IGNORECASE)
_OTHER_URL = re.compile(r"(\w+://[^:/@\s]*):\S*@")

_percent_encode = partial(quote, safe="", errors="surrogateescape")
_percent_decode = partial(unquote, errors="surrogateescape")

_SECRETS_BY_URL: dict[str, dict[str, str]] = {}
"""The secrets removed from each URL, retained for the lifetime of this process."""


@dataclass(frozen=True)
class DatabaseServer:
    url: str
    """The URL without secrets. A `/` follows the hosts, so libpq takes no later `@` for a user."""

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        """The database name, which is all that a model or a report records of the server."""
        return unquote(self.url.split("/", 3)[3].partition("?")[0]) or "postgresql"

    @property
    def stem(self) -> str:
        return re.sub(r"\W+", "_", self.name)

    @property
    def secrets(self) -> dict[str, str]:
        return _SECRETS_BY_URL.get(self.url, {})

    def build_url(self, defaults: Mapping[str, str] = {}, overrides: Mapping[str, str] = {}) -> str:
        """Return the URL with its secrets and more parameters. libpq keeps a key's last value."""
        address, _, query = self.url.partition("?")
        pairs = [*_encode_pairs(defaults), query, *_encode_pairs({**self.secrets, **overrides})]
        return _join_url(address, filter(None, pairs))


Source = Path | DatabaseServer
"""The location that a table is read from."""


def parse_server(source: object) -> DatabaseServer | None:
    """Parse a PostgreSQL URL, or libpq's `host=… dbname=…`. Return None for anything else."""
    if not isinstance(source, str):
        return source if isinstance(source, DatabaseServer) else None
    text = source.strip()
    if scheme := _SCHEME.match(text):
        return _parse_url(text[scheme.end() :])
    if _PAIRS.fullmatch(text):
        return _parse_pairs(text)
    if _PAIRS_WITH_SECRET.match(text):
        raise RulemillError(
            "invalid PostgreSQL connection string: expected `key=value` pairs separated by "
            "spaces. Quote a value that is empty or has spaces, as in password='a b'."
        )
    return None


def _parse_url(text: str) -> DatabaseServer:
    """Parse `text`, a URL without its scheme, and move its secrets to `_SECRETS_BY_URL`."""
    if not (match := _URL.fullmatch(text)):
        raise RulemillError(
            "invalid PostgreSQL URL: expected postgresql://user:password@host:port/dbname?key=value"
            ", with a numeric port, an IPv6 host in brackets, and special characters "
            "percent-encoded."
        )
    secrets = {"password": _percent_decode(match["password"])} if match["password"] else {}
    public_pairs = []
    for pair in filter(None, (match["query"] or "").split("&")):
        key, _, value = pair.partition("=")
        if (key := _percent_decode(key).lower()) in _SECRET_KEYS:
            secrets[key] = _percent_decode(value)
        else:
            public_pairs.append(pair)
    user = f"{match['user'].replace('@', '%40')}@" if match["user"] else ""
    address = f"postgresql://{user}{match['hosts']}/{match['dbname'] or ''}"
    server = DatabaseServer(_join_url(address, public_pairs))
    if secrets:
        _SECRETS_BY_URL[server.url] = secrets
    return server


def _parse_pairs(text: str) -> DatabaseServer | None:
    parameters = {
        key: re.sub(r"(?s)\\(.)", r"\1", quoted_value or bare_value)
        for key, quoted_value, bare_value in _PAIR.findall(text)
    }
    if parameters.keys().isdisjoint(_CONNECTION_KEYS):
        return None
    path = f"/{_percent_encode(parameters.pop('dbname', ''))}"
    return _parse_url(_join_url(path, _encode_pairs(parameters)))


def _join_url(address: str, pairs: Iterable[str]) -> str:
    return f"{address}?{'&'.join(pairs)}".removesuffix("?")


def _encode_pairs(parameters: Mapping[str, str]) -> list[str]:
    return [f"{key}={_percent_encode(value)}" for key, value in parameters.items()]


def parse_source(source: str | PathLike[str] | DatabaseServer) -> Source:
    if server := parse_server(source):
        return server
    text = redact_passwords(str(source))  # it may be another vendor's connection string
    return Path(text if os.path.exists(text) else _OTHER_SECRET.sub(r"\1=", text))


def redact_argument(argument: str) -> str:
    """Remove the secrets from a connection string, or from `NAME=` followed by one."""
    name, equals, value = argument.partition("=")
    for prefix, text in (("", argument), (name + equals, value)):
        if (server := parse_server(text)) and server.secrets:
            return f"{prefix}{server}"
    return argument


def redact_passwords(data: Any) -> Any:
    """Return the recipe `data`, with the secrets removed from each connection string in it."""
    if type(data) is dict:
        return {key: redact_passwords(value) for key, value in data.items()}
    if type(data) is list:
        return list(map(redact_passwords, data))
    if not isinstance(data, str) or ("://" not in data and not _OTHER_SECRET.search(data)):
        return data
    return str(parse_server(data) or _OTHER_URL.sub(r"\1@", data))
