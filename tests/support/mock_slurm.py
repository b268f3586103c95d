"""Stand-ins for sbatch, sacct and srun. `install` puts them on the PATH, and this file is also their script.

Its jobs run nowhere: the test says how each ends. Both sides share one JSON file.
"""

import json
import os
import re
import sys
from pathlib import Path


class Cluster:
    def __init__(self, folder):
        self.file = Path(folder, "cluster.json")

    def install(self, monkeypatch, **rules):
        """The rules are `partitions`, `largest_array`, and the `state` in which each job ends."""
        self.file.parent.mkdir()
        usual = {"partitions": ["main"], "largest_array": 1000, "state": "FAILED", "calls": [], "jobs": []}
        self.file.write_text(json.dumps(usual | rules))
        for name in ("sbatch", "sacct", "srun"):
            script = self.file.with_name(name)
            script.write_text(
                f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{self.file.parent}" {name} "$@"\n'
            )
            script.chmod(0o755)
        monkeypatch.setenv("PATH", str(self.file.parent), prepend=os.pathsep)
        return self

    @property
    def calls(self):
        """The options of each call of sbatch."""
        return json.loads(self.file.read_text())["calls"]

    def sbatch(self, script):
        state = json.loads(self.file.read_text())
        options = dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)$", Path(script).read_text(), re.MULTILINE))
        options["jobs"] = int(re.match(r"0-(\d+)", options.get("array", "0-0"))[1]) + 1
        state["calls"].append(options)
        number, refusal = f"{os.getpid()}{len(state['calls'])}", None
        if options.get("partition", "main") not in state["partitions"]:
            refusal = f"invalid partition specified: {options['partition']}"
        elif options["jobs"] > state["largest_array"]:
            refusal = "Batch job submission failed: Invalid job array specification"
        else:
            state["jobs"] += (
                [f"{number}_{k}" for k in range(options["jobs"])] if "array" in options else [number]
            )
            print(f"Submitted batch job {number}")
        self.file.write_text(json.dumps(state))
        sys.exit(refusal and f"sbatch: error: {refusal}")

    def sacct(self, *_):
        state = json.loads(self.file.read_text())
        print("JobID|State|NodeList", *(f"{job}|{state['state']}|node" for job in state["jobs"]), sep="\n")


if __name__ == "__main__":
    getattr(Cluster(sys.argv[1]), sys.argv[2])(*sys.argv[3:])
