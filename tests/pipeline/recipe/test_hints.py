"""Test that an error's suggestion does not depend on the words in user-provided names."""

import pytest

from rulemill.model import RulemillError
from rulemill.pipeline import run


def capture_load_error(path, **options):
    with pytest.raises(RulemillError) as raised:
        run({"steps": [{"stage": "load", "path": str(path), "target": "class", **options}]})
    return str(raised.value)


@pytest.mark.parametrize("name", ["Thereafter.csv", "Choose me.csv"])
def test_misspelled_path_error_suggests_full_file_name(tmp_path, name):
    (tmp_path / name).write_text("a,class\n1,x\n")
    assert capture_load_error(tmp_path / name.replace("e", "a", 1)).endswith(
        f'Did you mean "{name}"?'
    )


def test_other_files_are_not_listed_when_none_is_close(tmp_path):
    (tmp_path / "zzz").touch()
    assert capture_load_error(tmp_path / "loans.csv").endswith("loans.csv.")


def test_unknown_option_is_named_once(tmp_path):
    message = capture_load_error(tmp_path / "loans.csv", columns={"age": {"knd": "number"}})
    assert message.endswith('`columns.age`: unknown option "knd". Did you mean "kind"?')
