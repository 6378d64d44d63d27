#!/usr/bin/env python3
"""The adapter for the protocol's conformance runner. It runs one recovery scenario's tests."""

import json
import re
import subprocess
import sys
from pathlib import Path

scenario = sys.argv[-1]
# Each test sets up its scenario by itself, so the description is not needed.
sys.stdin.read()

prefix = f"scenarios::{scenario.lower().replace('-', '_')}_"
command = ["cargo", "test", "--workspace", "--all-features", "--test", "behaviour", "--", "--color=never", prefix]
ran = subprocess.run(command, cwd=Path(__file__).resolve().parents[1], stdout=subprocess.PIPE, text=True)
outcomes = dict(re.findall(r"^test (\S+) \.\.\. (\w+)", ran.stdout, re.MULTILINE))

passed = ran.returncode == 0 and set(outcomes.values()) == {"ok"}
result = {"scenario_id": scenario, "passed": passed, "native_tests": sorted(outcomes)}
if not passed:
    result["diagnostic"] = ran.stdout if outcomes else "no test ran for this scenario"
print(json.dumps(result))
