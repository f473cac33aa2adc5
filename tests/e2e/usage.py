"""Runs a command and notes its peak memory and the bytes that it read: `usage.py FOLDER COMMAND ...`."""

import json
import os
import sys
from pathlib import Path


def measure(dtrain, *arguments, **keys):
    """Runs dtrain. Gives {"memory": bytes, "read": bytes} for each rank."""
    dtrain(*arguments, wrapper=[sys.executable, "-S", __file__, dtrain.folder], **keys)
    return [json.loads((dtrain.folder / f"usage{rank}.json").read_text()) for rank in range(keys.get("ranks", 1))]


def bytes_read():
    """By this process and the children that it has waited for."""
    return int(Path("/proc/self/io").read_text().split()[1])


def main(folder, *command):
    before = bytes_read()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    figures = {"memory": usage.ru_maxrss * 1024, "read": bytes_read() - before}
    Path(folder, f"usage{os.environ.get('OMPI_COMM_WORLD_RANK', 0)}.json").write_text(json.dumps(figures))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
