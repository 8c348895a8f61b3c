import shutil
from pathlib import Path

import pytest

SESSION = Path(__file__).parents[1] / "released/written/session.jsonl"


@pytest.mark.parametrize(
    ("output", "told"), [("mine.json", "also an input"), ("other.json", "is a session")]
)
def test_an_export_never_replaces_a_session(cli, output, told):
    for name in ("mine.json", "other.json"):
        shutil.copy(SESSION, name)
    result = cli("export", "mine.json", "-o", output)
    assert result.status == 2 and told in result.err
    assert Path(output).read_bytes() == SESSION.read_bytes()


@pytest.mark.parametrize("suffix", ["txt", "md", "json", "csv", "html"])
def test_an_export_replaces_an_earlier_one(cli, suffix):
    assert [cli("export", SESSION, "-o", f"out.{suffix}").status for _ in range(2)] == [0, 0]
