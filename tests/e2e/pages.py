"""The commands and programs that the README and the docs show, and a shell to run them in."""

import os
import re
from dataclasses import dataclass

from launcher import ROOT

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


@dataclass
class Block:
    needs: str  # from a line `<!-- needs: gpu -->` before it, or empty
    language: str
    text: str


def blocks(page):
    pattern = r"^(?:<!-- needs: (\w+) -->\n)? *```(\w*)\n(.*?)^ *```$"
    return [Block(*found) for found in re.findall(pattern, (ROOT / page).read_text(), re.M | re.S)]


class Shell:
    """Runs blocks in `folder`, as a user whose home and first PATH entry lie beside it."""

    def __init__(self, dtrain, folder):
        self.dtrain, self.folder = dtrain, folder
        self.home, self.programs = folder.with_name("home"), folder.with_name("programs")
        for path in (self.folder, self.home, self.programs):
            path.mkdir()

    def provide(self, name, script):
        path = self.programs / name
        path.write_text(f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)

    def run(self, script, timeout=300):
        env = {
            "HOME": self.home,
            "PATH": f"{self.programs}:{os.environ['PATH']}",
            # The pages take for granted a core for each rank.
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        }
        result = self.dtrain.spawn(["bash", "-euo", "pipefail", "-c", script], self.folder, env).finish(timeout)
        assert result.returncode == 0, f"{script}\ngave {result.returncode}:\n{result.stdout}{result.stderr}"
        return result
