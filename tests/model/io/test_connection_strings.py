"""Test the parsing of PostgreSQL connection strings. No test here opens a connection."""

import ctypes
import ctypes.util
from itertools import count, takewhile

import pytest

from rulemill.model import RulemillError
from rulemill.model.io.readers.servers import parse_server, redact_argument, redact_passwords
from rulemill.pipeline.recipe.document import parse_settings


class ConninfoOption(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_char_p) for name in ("key", "env", "default", "value", "label", "flag")),
        ("size", ctypes.c_int),
    ]


def parse_with_libpq(text):
    if not (library := ctypes.util.find_library("pq")):
        pytest.skip("libpq is not installed (apt-get install postgresql)")
    parse = ctypes.CDLL(library).PQconninfoParse
    parse.restype = ctypes.POINTER(ConninfoOption)
    array = parse(text.encode(), None)
    options = takewhile(lambda option: option.key, (array[index] for index in count()))
    return {option.key.decode(): option.value for option in options if option.value}


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://",
        "postgresql://db",
        "postgresql://one:5432,two:5433/shop?user=me@corp",
        "postgresql://one,two:5433/shop?user=me@corp&password=S3cret@x/y",
        "postgresql://[::1]/shop?user=me@corp",
        "postgresql://[2001:db8::1]:5432,[::1]:5433/shop?sslmode=require&user=me@corp",
        "postgresql://me:S3cret@[::1]:5432,two/shop?application_name=a@b",
        "postgresql://db:5432/my@shop",
        "postgresql://me:S3cret%E9%20%25@%2Fsocket/shop",
        "postgresql://me:12?a=S3cret@db/shop",
        "postgresql://me:S3cret#?x@db",
        "postgresql://:S3cret@db/shop",
        "postgresql://db/shop?pass%77ord=S3cret&sslpassword=S3cret2&",
        "postgresql://me:other@db/shop?password=S3cret",
        "service=reports password=S3cret",
        "user=me@corp password=S3cret",
        "hostaddr=::1 port = 5432 password = 'S3cret \\' \\\\'",
        "host=one,two password=it's_S3cret\\ x dbname='my shop/?'",
        "host=db password='S3cret'user=me options='-c a=b'",
        "host=db password=",
    ],
)
def test_parsed_parameters_match_libpq(text):
    server = parse_server(text)
    assert parse_with_libpq(server.build_url()) == parse_with_libpq(text)
    assert "S3cret" not in f"{server} {server.name} {redact_passwords(text)}"
    assert parse_server(str(server)) == server


@pytest.mark.parametrize(
    ("url", "shown", "password"),
    [
        ("postgres://me:a%40b@db:5432/shop", "postgresql://me@db:5432/shop", "a@b"),
        ("postgresql://me:a@b/c?d@db/shop", "postgresql://me@db/shop", "a@b/c?d"),
        ("postgresql://me:12/c@db/shop", "postgresql://me@db/shop", "12/c"),
        (
            "postgresql+psycopg2://db/shop?password=pw&sslmode=require",
            "postgresql://db/shop?sslmode=require",
            "pw",
        ),
        ("postgresql://db:5432/shop?user=me@corp", "postgresql://db:5432/shop?user=me@corp", None),
        ("postgresql://a:1,[::1]:2?user=me@corp", "postgresql://a:1,[::1]:2/?user=me@corp", None),
        ("postgresql://me@corp:pw@db/shop", "postgresql://me%40corp@db/shop", "pw"),
        ("postgresql://me:pw@db/shop?options=a@b", "postgresql://me@db/shop?options=a@b", "pw"),
        ("jdbc:postgresql://db/shop?password=pw", "postgresql://db/shop", "pw"),
        ("host=db dbname=shop password='p \\'w'", "postgresql:///shop?host=db", "p 'w"),
    ],
)
def test_password_is_extracted_from_every_position(url, shown, password):
    server = parse_server(url)
    assert (str(server), server.secrets.get("password")) == (shown, password)


@pytest.mark.parametrize("template", ["postgresql://db/a?{}=S3cret", "dbname=a {}=S3cret"])
@pytest.mark.parametrize(
    "key",
    ["password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"],
)
def test_secret_is_redacted_but_passed_to_driver(template, key):
    text = template.format(key)
    redacted = [redact_passwords({"path": [text]}), parse_settings([f"load.path={text}"])]
    assert "S3cret" not in str(redacted)
    assert f"{key}=S3cret" in parse_server(redacted[0]["path"][0]).build_url()


def test_url_parameters_override_defaults_but_not_overrides():
    server = parse_server("postgresql://db/shop?connect_timeout=60&client_encoding=LATIN1")
    url = server.build_url({"connect_timeout": "5"}, {"client_encoding": "UTF8"})
    parameters = parse_with_libpq(url)
    assert (parameters["connect_timeout"], parameters["client_encoding"]) == (b"60", b"UTF8")


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:S3cret@db:port/shop",
        "postgresql://me:S3cret",
        "postgresql://db/shop?password=a&S3cret",
        "host=db password='S3cret",
        "host=db password=my S3cret",
    ],
)
def test_malformed_string_is_rejected_without_leaking_password(text):
    with pytest.raises(RulemillError, match="invalid PostgreSQL") as caught:
        parse_server(text)
    assert "S3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "host=web1",
        "host=web 1/day=3",
        "password={missing: [not set]}",
        "user == 'a' and password == ''",
        "SELECT * FROM users WHERE host = 'a' AND password = ''",
    ],
)
def test_non_connection_string_is_unchanged(text):
    assert parse_server(text) is None
    assert redact_passwords(text) == redact_argument(text) == text
