"""Run `doctor`, the device tests and the GPU's benchmarks with no network, and write what they print to one file."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

RESULTS = Path(os.environ.get("OUT", "."), "gpu-check.json")
MOST_SECONDS = 525
TESTS = ["tests/engine/test_workarounds.py", "tests/test_contract_devices.py"]
PEERS = ["benchmarks/peers.py", "--repeats", "1", "--against", "lightning", "timm", "--size"]
# Each part has a share of the time, and leaves what it does not need to those after it.
PARTS = {
    "doctor": (3, ["-m", "treadle", "doctor", "--json"]),
    "device tests": (4, ["-m", "pytest", "-q", "--numprocesses", "4", "-m", "", "-k", "not mps and not mac", *TESTS]),
    "ceilings": (3, ["benchmarks/ceilings.py", "--turns", "3"]),
    "peers at 32 px": (1, [*PEERS, "32"]),
    "peers at 224 px": (2, [*PEERS, "224"]),
}


def run(arguments, seconds):
    began, environment = time.monotonic(), os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *arguments], env=environment, start_new_session=True, **piped) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
            outcome = "failed" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # Its workers too.
            output, outcome = process.communicate()[0], "out of time"
    return {"outcome": outcome, "seconds": round(time.monotonic() - began), "output": output.splitlines()}


def main():
    deadline, results = time.monotonic() + MOST_SECONDS, {}
    for name, (share, arguments) in PARTS.items():
        shares_left = sum(other for part, (other, _) in PARTS.items() if part not in results)
        results[name] = run(arguments, (deadline - time.monotonic()) * share / shares_left)
        RESULTS.write_text(json.dumps(results, indent=1))
        print(f"{name}: {results[name]['outcome']} after {results[name]['seconds']} s", flush=True)
    print(f"Wrote {RESULTS}.")
    return any(result["outcome"] != "passed" for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
