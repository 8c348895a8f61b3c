"""A conversion's child processes, forked from the test's own, which has imported PyTorch already.

Importing is nearly all that a tiny model's conversion costs. One test of each kind of child starts
it as the product does.
"""

import os
import runpy
import signal
import sys
import traceback
import warnings


class Forked:
    """What `Child` uses of `subprocess.Popen`."""

    def __init__(self, module, connection, log, env):
        if module.startswith("lmtui.backends.pytorch"):
            import lmtui.backends.pytorch.loading  # noqa: F401

        self.status = None
        with warnings.catch_warnings(action="ignore"):  # of threads, which the child does not use
            self.pid = os.fork()
        if self.pid == 0:
            try:
                _run(module, connection, log, env)
            except BaseException:
                os.write(2, traceback.format_exc().encode())
            os._exit(1)

    def kill(self):
        if self.status is None:
            os.kill(self.pid, signal.SIGKILL)

    def wait(self):
        if self.status is None:
            self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.status


def _run(module, connection, log, env):
    import faulthandler

    faulthandler.disable()
    for source, target in ((connection, 0), (log.fileno(), 1), (log.fileno(), 2)):
        os.dup2(source, target)
    os.environ.update(env)
    if "NO_LOCAL_GGUF" in env:
        sys.path[:0] = env["PYTHONPATH"].split(os.pathsep)
        for name in [name for name in sys.modules if name.partition(".")[0] == "gguf"]:
            del sys.modules[name]
    sys.modules.pop(module, None)
    runpy.run_module(module, run_name="__main__")
