"""What a first conversion to Q8_0 costs, by each converter. Takes a model, or else the default."""

import os
import resource
import sys
import tempfile
from pathlib import Path

from common import timed

from lmtui.backends.llama.archive import llama_cpp_source
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import DEFAULT_MODEL
from lmtui.util.progress import ignore

CONVERT = """
import os, sys, lmtui
from lmtui.backends.llama.conversion import families
if sys.argv[2] == "ours, unchecked":
    os.environ["LMTUI_CHECK_CONVERSION"] = "0"
if sys.argv[2] == "llama.cpp's":
    families._FAMILIES.clear()
print(lmtui.convert(sys.argv[1], quant="Q8_0").deviation)
"""
model = sys.argv[1] if sys.argv[1:] else DEFAULT_MODEL
Checkpoint(model, ignore).fetch_safetensors()
llama_cpp_source()
caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
os.environ.setdefault("HF_HOME", str(caches / "huggingface"))
for way in ("ours, unchecked", "ours", "llama.cpp's"):
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        seconds, _, deviation = timed(sys.executable, "-c", CONVERT, model, way)
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"{way}: {seconds:.1f} s, {cpu:.1f} s of CPU, deviation {deviation.strip()}", flush=True)
