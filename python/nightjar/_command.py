"""The entry point of the wheel's `darknet` command."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def run_darknet() -> None:
    if sys.platform == "win32":
        sys.exit(subprocess.call([Path(__file__).with_name("darknet.exe"), *sys.argv[1:]]))
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(signal_number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("darknet"), ["darknet", *sys.argv[1:]])
