"""Zero-shot, few-shot and fine-tuned on SST-2, for distilgpt2 and BERT.

python benchmarks/tuning.py FOLDER    (it holds stsa.binary.train and .dev)
"""

import sys
import tempfile
from pathlib import Path

from common import LMTUI, read_sst2, timed, write_task

data = Path(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    task = write_task(
        folder, read_sst2(data / "stsa.binary.train"), read_sst2(data / "stsa.binary.dev")
    )
    for model in ("distilbert/distilgpt2", "google-bert/bert-base-uncased"):
        output = Path(folder, Path(model).name)
        seconds, _, table = timed(
            *LMTUI, "tune", task, "-m", model, "-o", output, "--steps", 60, "--first", 256
        )
        print(f"{model}: {seconds:.0f} s in all\n{table}", flush=True)
