"""llama.cpp's quantizer. It cannot be interrupted, so it runs as a process that can be."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import llama_cpp

from lmtui.backends.llama.native import LOG_ERROR
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

_STEP = re.compile(rb"\[ *(\d+)/ *(\d+)\]")


class QuantizationRecipe(NamedTuple):
    quant: str
    threads: int
    spare_output: bool


def quantize(source: Path, target: Path, recipe: QuantizationRecipe, report: Report) -> None:
    quant = recipe.quant
    command = [sys.executable, "-P", "-m", __name__, str(source), str(target), json.dumps(recipe)]
    last_words = b""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            for line in process.stdout or ():
                if step := _STEP.match(line):
                    report(
                        Progress(f"Quantizing to {quant}", int(step[1]), int(step[2]), "tensors")
                    )
                else:
                    last_words = line.strip() or last_words
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        cause = last_words.decode(errors="replace") or f"status {process.returncode}"
        raise LmtuiError(f"Quantizing to {quant} failed ({cause}). Check the free disk space.")


def _main(source: str, target: str, recipe: QuantizationRecipe) -> int:
    @llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
    def relay(level: int, text: bytes, _: object) -> None:
        try:
            if level == LOG_ERROR or _STEP.match(text):
                os.write(1, text + b"\n")
        except BrokenPipeError:
            os._exit(1)  # the parent is gone

    llama_cpp.llama_log_set(relay, None)
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{recipe.quant}")
    params.nthread = recipe.threads
    params.quantize_output_tensor = not recipe.spare_output
    if recipe.spare_output:  # where the two are tied, the embedding is the output layer
        params.token_embedding_type = llama_cpp.GGML_TYPE_F16
    return int(llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), params))


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1], sys.argv[2], QuantizationRecipe(*json.loads(sys.argv[3]))))
