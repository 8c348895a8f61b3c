"""The peak memory of decoding, beside the bare engine's at the same context."""

import json
import sys

from common import LMTUI, SMOL, timed

BARE = """
import sys, llama_cpp
model = llama_cpp.Llama(sys.argv[1], n_ctx=8192, verbose=False)
model.eval(model.tokenize(b"The harbour was quiet"))
for token in range(300, 364):
    model.eval([token])
"""
for name in (SMOL, SMOL.replace("135M", "360M")):
    path = json.loads(timed(*LMTUI, "convert", "-m", name, "--json")[2])["path"]
    ours = timed(
        *LMTUI, "generate", "Hello", "-m", name, "-b", "llama", "--max-tokens", 64, "--json"
    )[1]
    bare = timed(sys.executable, "-c", BARE, path)[1]
    print(f"{name}: {ours:.0f} MB against {bare:.0f} MB, {ours / bare:.2f}x")
