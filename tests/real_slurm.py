"""A real Slurm of one node with one CPU, on this machine's loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

_PATH = f"{os.environ['PATH']}:/usr/sbin"
_PROGRAMS = ("mungekey", "munged", "slurmctld", "slurmd", "sbatch")
_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=1
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2 PreemptMode=OFF
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"never saw {condition}"
        time.sleep(0.1)
    return found


@contextmanager
def slurm(monkeypatch):
    """A job in the partition `urgent` preempts one in `main`, which is then requeued."""
    if lacking := [name for name in _PROGRAMS if not shutil.which(name, path=_PATH)]:
        stop = pytest.fail if os.environ.get("REQUIRE_SLURM") else pytest.skip
        stop(f"{lacking[0]} is not installed; .ci/run installs slurm-wlm and munge")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for the socket
        for name in ("state", "spool"):
            (folder / name).mkdir()
        config = _CONFIG.format(folder=folder, ports=_free_ports(), user=getpass.getuser())
        (folder / "slurm.conf").write_text(config)
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        ask(shutil.which("mungekey", path=_PATH), "-c", "-k", folder / "munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        stack.enter_context(
            _daemon("munged", "-F", "-f", f"--socket={folder}/munge.socket", *files)
        )
        wait_for((folder / "munge.socket").exists)
        stack.enter_context(_daemon("slurmctld", "-D"))
        stack.enter_context(_daemon("slurmd", "-D", "-N", "localhost"))
        stack.callback(_end_jobs, folder)
        wait_for(lambda: ask("sinfo", "-h", "-p", "main", "-o", "%t") == "idle")
        yield


def _free_ports():
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return one.getsockname()[1], two.getsockname()[1]


@contextmanager
def _daemon(name, *arguments):
    with subprocess.Popen([shutil.which(name, path=_PATH), *arguments]) as process:
        try:
            yield
        finally:
            with suppress(psutil.Error):
                for each in psutil.Process(process.pid).children(recursive=True):
                    each.kill()
            process.kill()


def _end_jobs(folder):
    """A job's processes are no children of slurmd, and would outlive it."""
    assert os.environ["SLURM_CONF"] == str(folder / "slurm.conf")
    if jobs := ask("squeue", "-h", "-o", "%F").split():
        ask("scancel", *set(jobs))
        wait_for(lambda: not ask("squeue", "-h"), 30)
