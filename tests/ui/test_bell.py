import shutil
import subprocess

import pytest
from driving import using

from lmtui.ui import bell


async def test_a_long_job_rings_only_if_the_terminal_is_out_of_focus(fake, monkeypatch):
    monkeypatch.delenv("TMUX_PANE", raising=False)
    async with using(fake) as user:
        await user.rest()
        rings = []
        monkeypatch.setattr(user.app, "bell", lambda: rings.append(1))
        for long, has_focus, expected in ((1e6, False, False), (0, True, False), (0, False, True)):
            monkeypatch.setattr(bell, "LONG_SECONDS", long)
            user.app.app_focus = has_focus
            user.own.submit("Hello")
            await user.rest()
            assert bool(rings) == expected


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_tmux_is_asked_whether_the_pane_is_in_front(tmp_path_factory, monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)
    monkeypatch.setenv("TMUX_TMPDIR", str(tmp_path_factory.mktemp("t")))
    start = ["tmux", "-f", "/dev/null", "new-session", "-d", "-P", "-F", "#{pane_id}", "cat"]
    pane = subprocess.run(start, capture_output=True, text=True, check=True).stdout.strip()
    try:
        monkeypatch.setenv("TMUX_PANE", pane)
        assert bell.should_ring(20, has_focus=True) and not bell.should_ring(2, has_focus=True)
    finally:
        subprocess.run(["tmux", "kill-pane", "-t", pane], check=True)
