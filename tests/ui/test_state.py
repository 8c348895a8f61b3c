import pytest

from lmtui import LmtuiError
from lmtui.ui.state import StateStore


@pytest.fixture
def start(tmp_path):
    """Starts an instance: its store, and one piece of text in it."""

    def start():
        store = StateStore(tmp_path / "kept", warnings.append)
        return store, store.persist("note", str, "")

    start.warnings = warnings = []
    return start


def leave(store, note, text):
    note.set(text)
    store.save()
    store.close()


def test_a_value_is_there_at_the_next_start(start):
    leave(*start(), "one")
    assert start()[1].value == "one"


def test_a_value_is_private(start, tmp_path):
    leave(*start(), "one")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.rglob("*.json")] == [0o600]


def test_a_value_back_at_its_default_leaves_no_file(start, tmp_path):
    leave(*start(), "one")
    leave(*start(), "")
    assert not list((tmp_path / "kept" / "note").iterdir())


def test_a_running_instance_keeps_its_value_to_itself(start):
    store, note = start()
    note.set("mine")
    store.save()
    assert start()[1].value == ""


def test_two_instances_both_get_their_values_back(start):
    first, second = start(), start()
    leave(*first, "one")
    leave(*second, "two")
    assert {start()[1].value, start()[1].value} == {"one", "two"}


def test_lists_of_two_instances_become_one(tmp_path):
    stores = [StateStore(tmp_path / "kept", pytest.fail) for _ in range(3)]
    for store, servers in [
        (store, store.persist("servers", list[str], [])) for store in stores[:2]
    ]:
        leave(store, servers, ["both", str(stores.index(store))])
    assert sorted(stores[2].persist("servers", list[str], []).value) == ["0", "1", "both"]
    stores[2].save()
    stores[2].close()
    assert len(list((tmp_path / "kept" / "servers").iterdir())) == 1


def test_a_newer_format_is_named_and_left_as_it_is(start, tmp_path):
    leave(*start(), "one")
    (file,) = tmp_path.rglob("*.json")
    file.write_text(newer := file.read_text().replace('"version":1', '"version":99'))
    leave(*start(), "two")
    assert file.read_text() == newer and "Update lmtui" in start.warnings[0]


def test_an_unreadable_file_is_set_aside_and_named(start, tmp_path):
    leave(*start(), "one")
    (file,) = tmp_path.rglob("*.json")
    file.write_text("[1")
    assert start()[1].value == ""
    assert file.with_suffix(".unreadable").read_text() == "[1"
    assert file.stem in start.warnings[0]


def test_a_failed_save_is_tried_again(start, tmp_path):
    store, note = start()
    (tmp_path / "kept").touch()
    note.set("one")
    with pytest.raises(LmtuiError, match="not being saved"):
        store.save()
    (tmp_path / "kept").unlink()
    store.save()
    store.close()
    assert start()[1].value == "one"


def test_a_value_that_cannot_be_encoded_is_a_failed_save(start):
    store, note = start()
    note.set("caf\udce9")
    with pytest.raises(LmtuiError, match="not UTF-8"):
        store.save()
