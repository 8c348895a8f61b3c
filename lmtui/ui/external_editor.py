"""Editing a text in the user's own editor."""

import os
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

from lmtui.text.attachments import MAX_MEGABYTES
from lmtui.util.errors import LmtuiError
from lmtui.util.files import read_text


def edit_externally(text: str) -> str:
    """Returns the text as the user's editor leaves it. The caller has given the terminal up."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    # Ctrl+C is the editor's. A handler, unlike ignoring the signal, is not inherited.
    handler = signal.signal(signal.SIGINT, lambda number, frame: None)
    try:
        with tempfile.TemporaryDirectory(prefix="lmtui-") as folder:
            path = Path(folder, "message.md")
            path.write_text(text, "utf-8")
            if status := subprocess.call([*shlex.split(editor), path], stdout=2):
                raise LmtuiError(f"{editor} ended with status {status}, so the text is as it was.")
            return read_text(path, MAX_MEGABYTES).removesuffix("\n")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise LmtuiError(f"Could not run '{editor}': {cause}. Set $EDITOR.") from None
    finally:
        signal.signal(signal.SIGINT, handler)
