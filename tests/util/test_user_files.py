"""Users' paths, and reading and writing their text."""

import gzip
import warnings
from pathlib import Path

import pytest

from lmtui.util.errors import LmtuiError, LmtuiWarning, showing_warnings
from lmtui.util.files import read_text, read_toml, user_path
from lmtui.util.storage import check_writable, write_text

MENU = "It’s a crème brûlée.\nZoë didn’t mind.\nPages 3"


def read(data, name="text.txt"):
    Path(name).write_bytes(data)
    told = []
    with showing_warnings(told.append):
        return read_text(name, 1), told


def test_a_home_folder_is_expanded(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    assert user_path("~/a.txt") == Path("/home/someone/a.txt")


def test_a_tilde_before_no_users_name_is_part_of_the_name():
    write_text(Path("~data/x.txt"), "kept")
    assert read_text("~data/x.txt", 1) == "kept"
    assert Path.cwd().joinpath("~data").is_dir()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "empty"),
        ("a\0b", "NUL"),
        ("caf\udce9.txt", r"not UTF-8, at the \? in 'caf\?.txt'"),
        ("x" * 300, "too long"),
        ("x/" * 3000, "too long"),
        ("loop", "symbolic links"),
    ],
    ids=["empty", "nul", "latin-1", "long", "deep", "loop"],
)
def test_a_path_that_cannot_exist_is_refused_briefly(name, cause):
    Path("loop").symlink_to("loop")
    with pytest.raises(LmtuiError, match=cause) as refusal:
        user_path(name)
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize("name", ["folder", "file/a.json", f"new/{'x' * 300}.json"])
def test_a_place_that_cannot_be_written_is_refused_beforehand(name):
    Path("folder").mkdir()
    Path("file").touch()
    with pytest.raises(LmtuiError):
        check_writable(Path(name))


def test_the_longest_name_can_be_written():
    write_text(path := Path("x" * 255), "kept")
    assert path.read_text() == "kept"


def test_a_replaced_file_keeps_its_permissions():
    (path := Path("private.json")).touch(0o600)
    write_text(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(monkeypatch):
    def fail(*paths):
        raise OSError(28, "No space left on device")

    Path("out").mkdir()
    (path := Path("out/a.txt")).write_text("old")
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(LmtuiError, match="No space left"):
        write_text(path, "new")
    assert [each.read_text() for each in Path("out").iterdir()] == ["old"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_read_without_a_word(encoding):
    assert read(MENU.encode(encoding)) == (MENU, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_logs_nothing(encoding, caplog):
    assert read("".encode(encoding)) == ("", [])
    assert not caplog.records


def test_what_is_not_windows_1252_either_is_read_in_the_encoding_that_fits():
    czech = "Loď odplouvá v šest, a kdo ji zmešká, ať čeká v přístavu až do příštího dne.\n" * 3
    text, (told,) = read(czech.encode("cp1250"))
    assert text == czech and "so it was read as" in told


def test_windows_1252_is_read_and_named():
    text, (told,) = read(MENU.encode("cp1252"))
    assert text == MENU
    assert "text.txt, line 1 is not UTF-8" in told and "windows-1252" in told


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (MENU.encode() + b"\x964.", 3),
        (MENU.encode("utf-8-sig") + b"\x964.", 3),
        (MENU.replace("\n", "\r").encode() + b"\r\x96", 4),
        (MENU.encode().partition(b"\xab")[0], 2),
        ("“a”\n".encode() + b"\x96", 2),
    ],
    ids=["stray", "after a BOM", "old Mac line ends", "cut off", "not Windows-1252 either"],
)
def test_a_stray_byte_in_utf8_is_refused_with_its_line(data, line):
    with pytest.raises(LmtuiError, match=f"line {line} is not UTF-8 .* though other text in it is"):
        read(data)


def test_windows_1252_that_passes_for_utf8_in_one_place():
    text = "„Schön groß“, sagte Jürgen, „aber für Mäuse zu süß.“"
    assert read(text.encode("cp1252"))[0] == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_unicode_that_looks_garbled_is_not_repaired(encoding):
    assert read("cafÃ© â€™ 한".encode(encoding)) == ("cafÃ© â€™ 한", [])


def test_utf16_that_was_cut_is_named():
    with pytest.raises(LmtuiError, match="Save it as UTF-8"):
        read(MENU.encode("utf-16")[:-1])


def test_lines_are_counted_in_the_unpacked_text():
    _, (told,) = read(gzip.compress(b"a\nb\xe9"), "text.txt.gz")
    assert "line 2 is not UTF-8 (byte 0xE9)" in told


def test_a_line_that_is_not_toml_is_quoted_with_what_hides_in_it():
    Path("a.toml").write_text('a = 1\nb =\xa0"x"\n', "utf-8")
    with pytest.raises(LmtuiError, match=r"""That line is 'b =\\xa0"x"'"""):
        read_toml(Path("a.toml"))


def test_a_script_gets_a_python_warning():
    Path("text.txt").write_bytes(b"caf\xe9")
    with pytest.warns(LmtuiWarning, match="windows-1252"):
        assert read_text("text.txt", 1) == "café"


def test_a_warning_is_shown_once_and_others_pass_by():
    told = []
    with pytest.warns(FutureWarning), showing_warnings(told.append):
        for category in (LmtuiWarning, LmtuiWarning, FutureWarning):
            warnings.warn("Mind this.", category, stacklevel=1)
    assert told == ["Mind this."]
