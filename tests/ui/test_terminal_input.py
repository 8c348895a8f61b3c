from hypothesis import given
from hypothesis import strategies as st
from textual import events

from lmtui.ui import terminal_input
from lmtui.ui.terminal_input import END, START, InputParser

CODES = ["\x1b[31m", "\x1b[0m", "\x1b", "\x1b[A", "\r", "\x03", "\x11", "\x1b[I", START, "\0"]


def parsed(*reads):
    parser = InputParser()
    messages = [message for data in reads for message in parser.feed(data)]
    return [[each.text] if isinstance(each, events.Paste) else each.key for each in messages]


@given(st.lists(st.sampled_from(CODES) | st.text()).map("".join), st.integers(1, 40))
def test_a_paste_is_whole_however_its_bytes_are_split(text, size):
    data = f"a{START}{text}{END}\r".encode()
    reads = [data[at : at + size] for at in range(0, len(data), size)]
    assert parsed(*reads) == ["a", [text], "enter"]


def test_two_pastes_in_one_read_stay_two():
    data = f"{START}one{END}\r{START}two{END}".encode()
    assert parsed(data) == [["one"], "enter", ["two"]]


def test_an_end_marker_inside_a_paste_is_text():
    assert parsed(f"{START}one{END}\rtwo{END}".encode()) == [[f"one{END}\rtwo"]]


def test_a_byte_that_is_not_utf8_is_one_unknown_character():
    assert parsed(b"\xe9", f"a{START}caf".encode(), b"\xe9" + END.encode())[1:] == [
        "a",
        ["caf\ufffd"],
    ]


def test_a_key_code_that_is_no_character_is_ignored():
    assert parsed(b"\x1b[99999999ua") == ["a"]


def test_alt_keys_in_a_burst_stay_keys():
    keys = parsed(b"\x1bp\x1b", b"pa\x1bb\x1b\rb\x1b[A")
    assert keys == ["alt+p", "alt+p", "a", "alt+b", "ctrl+j", "b", "up"]


def test_quit_gets_out_of_a_paste_that_never_ends(monkeypatch):
    monkeypatch.setattr(terminal_input, "_STALLED_SECONDS", -1)
    assert parsed(f"{START}half".encode(), b"\x11") == [["half"], "ctrl+q"]
