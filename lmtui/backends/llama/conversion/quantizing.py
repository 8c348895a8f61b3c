"""A child process in which llama.cpp quantizes a file. It cannot be stopped in any other way."""

import os
import re
from pathlib import Path

import llama_cpp

from lmtui.backends.llama.header import read_header
from lmtui.backends.llama.native import LOG_ERROR
from lmtui.util.children import serve
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

_STEP = re.compile(rb"\[ *(\d+)/ *(\d+)\]")
_FRAGILE_OUTPUT = ("gpt2", "gptneox")
"""A few of their last activations are in the hundreds. These magnify the rounding of the output
layer so much that even Q8_0 reorders the likeliest tokens, so that layer stays in F16."""
_FLOATS = (llama_cpp.GGML_TYPE_F32, llama_cpp.GGML_TYPE_F16, 30)  # the last is BF16


def quantize(source: Path, target: Path, quant: str, threads: int, report: Report) -> None:
    errors: list[str] = []

    @llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
    def relay(level: int, text: bytes, _: object) -> None:
        if step := _STEP.match(text):
            report(Progress(f"Quantizing to {quant}", int(step[1]), int(step[2]), "tensors"))
        elif level == LOG_ERROR:
            errors.append(text.decode(errors="replace").strip())

    header = read_header(source)
    assert header is not None
    llama_cpp.llama_log_set(relay, None)
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quant}")
    params.nthread = threads
    if header.architecture in _FRAGILE_OUTPUT:
        params.quantize_output_tensor = False
        params.token_embedding_type = llama_cpp.GGML_TYPE_F16  # it is the output layer, if tied
    # What was published in four bits, as the experts of gpt-oss were, stays as it is.
    kept = [
        (f"^{re.escape(each.name)}$".encode(), each.kind)
        for each in header.tensors
        if each.kind not in _FLOATS
    ]
    params.tt_overrides = (llama_cpp.llama_model_tensor_override * (len(kept) + 1))(*kept)
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), params):
        cause = errors[-1] if errors else "no reason given"
        raise LmtuiError(f"Quantizing to {quant} failed ({cause}). Check the free disk space.")


if __name__ == "__main__":
    serve(quantize)
