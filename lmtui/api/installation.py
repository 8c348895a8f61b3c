"""Adding the llama.cpp backend to an installation."""

from lmtui.backends.llama import building
from lmtui.backends.llama.status import LlamaStatus
from lmtui.util.arguments import checks_arguments
from lmtui.util.progress import Report, ignore


@checks_arguments
def install_llama(*, rebuild: bool = False, report: Report = ignore) -> LlamaStatus:
    """Compiles llama.cpp for this CPU and installs it, unless it is there or `rebuild` is set."""
    return building.install(report, rebuild)
