import re

import pytest


def sections(text):
    parts = re.split(r"^(\w[\w ]*):\n", text, flags=re.M)[1:]
    flags = (re.findall(r"^  (?:-\w, )?(--[\w-]+)", body, re.M) for body in parts[1::2])
    return dict(zip(parts[::2], flags, strict=True))


@pytest.mark.parametrize("command", [(), ("generate",), ("replay",)])
def test_help_groups_the_flags(cli, command):
    found = sections(cli(*command, "--help").out)
    assert "--help" in found["Options"] and "--system" in found["Prompt"]
    assert "--quant" in found["Model"] and "--top-p" in found["Decoding"]
    assert found["Steering and ablation"] == ["--steer", "--ablate"]


def test_a_flag_that_only_shares_a_name_with_a_group_is_the_commands_own(cli):
    assert list(sections(cli("pretrain", "--help").out)) == ["Options"]
    found = sections(cli("eval", "--help").out)
    assert "--temperature" in found["Options"] and "--vs-model" in found["To compare with"]
