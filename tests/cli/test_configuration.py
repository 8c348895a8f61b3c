"""Where an option's value comes from: a flag, a variable or the config file."""

import pytest

from lmtui.util import paths


def configure(text):
    paths.config_file().parent.mkdir(parents=True, exist_ok=True)
    paths.config_file().write_text(text)


def test_a_flag_wins_over_a_variable_which_wins_over_the_file(cli, monkeypatch):
    configure('model = "./file"')
    assert "./file" in cli("next", "hi").err
    monkeypatch.setenv("LMTUI_MODEL", "./variable")
    assert "./variable" in cli("next", "hi").err
    assert "./flag" in cli("next", "hi", "-m", "./flag").err


def test_config_names_each_values_source(cli, monkeypatch):
    configure('model = "./file"\ntheme = "light"')
    monkeypatch.setenv("LMTUI_MODEL", "./variable")
    settings = cli("config", "--json").json["settings"]
    sources = [settings[name]["source"] for name in ("model", "theme", "quant")]
    assert sources == ["LMTUI_MODEL", "file", "default"]


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ('modle = "x"', "'model'"),
        ('[keys]\npuase = "f11"', "'pause'"),
        ('[keys]\npause = "ctlr+u"', "'ctrl+u'"),
    ],
)
def test_a_mistyped_name_gets_the_nearest(cli, text, nearest):
    configure(text)
    assert nearest in cli("config").err


def test_a_bad_value_is_blamed_on_the_file(cli):
    configure('quant = "Q3"')
    assert f"'quant' in {paths.config_file()}" in cli("config").err


def test_a_bad_value_is_blamed_on_its_variable(cli, monkeypatch):
    monkeypatch.setenv("LMTUI_QUANT", "Q2")
    assert "LMTUI_QUANT: 'Q2'" in cli("config").err
