"""Time and peak memory for a usual input, ten times that, and one past the limit.

Each command runs under a cap of 4 GB of data and two minutes of CPU.
"""

import gzip
import json
import resource
import tempfile
from pathlib import Path

from common import GPT2, LMTUI, timed

resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
FOLDER = Path(tempfile.mkdtemp())


def file(name, data):
    (FOLDER / name).write_bytes(data)
    return FOLDER / name


def rows(count):
    lines = b"text,label\n" + b"a dull film,0\na fine film,1\n" * (count // 2)
    return ["eval", file("rows.csv", lines), "--limit", 2]


def bomb(megabytes):
    return ["eval", file("rows.csv.gz", gzip.compress(b"a" * 10**7) * (megabytes // 10))]


def prompt(words):
    return ["next", "-", "--json"], file("prompt.txt", b" word" * words)


def schema(count):
    choices = json.dumps({"enum": [f"word{n}" for n in range(count)]})
    return ["generate", "A", "--json-schema", file("schema.json", choices.encode())]


CASES = {
    "data rows": (rows, 20_000, 200_000, 1_000_002),
    "gzip, MB unpacked": (bomb, 4000),
    "prompt words": (prompt, 100, 1000, 500_000),
    "schema values": (schema, 500, 5000, 20_000),
    "beams": (lambda n: ["generate", "A", "--max-tokens", 16, "--beams", n], 3, 30, 33),
    "sweep runs": (
        lambda n: ["eval", "sentiment", "--shots", 1, "--limit", 1, "--seeds", n],
        5,
        50,
        2001,
    ),
}
for name, (command, *sizes) in CASES.items():
    for size in sizes:
        given = command(size)
        arguments, piped = given if isinstance(given, tuple) else (given, Path("/dev/null"))
        status = 2 * (size == sizes[-1])
        seconds, memory, _ = timed(
            *LMTUI, *arguments, "-m", GPT2, status=status, stdin=piped.open()
        )
        print(f"{name} {size:,}: {'refused in ' * bool(status)}{seconds:.1f} s, {memory:.0f} MB")
