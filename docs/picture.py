#!/usr/bin/env python3
"""Runs the README's first command, and prints its output as an SVG picture of a terminal.

    docs/picture.py >docs/agent.svg
"""

import subprocess
import textwrap
from html import escape
from pathlib import Path

COMMAND = "cargo run --example agent --no-default-features --profile demo"
COLUMNS = 92
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 19, 16
BACKGROUND, TEXT, PROMPT, REFUSAL = "#161b22", "#e6edf3", "#7ee787", "#ffa657"


def colored_lines(output: str) -> list[tuple[str, str]]:
    lines, color = [(f"$ {COMMAND}", PROMPT)], TEXT
    for line in output.splitlines():
        if "refused" in line:
            color = REFUSAL
        lines += [(part, color) for part in textwrap.wrap(line, COLUMNS) or [""]]
    return lines


def main() -> None:
    root = Path(__file__).resolve().parent.parent
    output = subprocess.run(COMMAND.split(), cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout
    lines = colored_lines(output)
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN, len(lines) * CELL_HEIGHT + 2 * MARGIN
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">')
    print(f'<rect width="100%" height="100%" rx="8" fill="{BACKGROUND}"/>')
    print('<g font-family="ui-monospace, Menlo, Consolas, \'DejaVu Sans Mono\', monospace" font-size="14">')
    for row, (line, color) in enumerate(lines, start=1):
        if line:
            baseline = MARGIN + row * CELL_HEIGHT - 5
            print(f'<text x="{MARGIN}" y="{baseline}" fill="{color}" xml:space="preserve">{escape(line)}</text>')
    print("</g>\n</svg>")


if __name__ == "__main__":
    main()
