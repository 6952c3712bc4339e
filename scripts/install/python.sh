#!/usr/bin/env bash
# Makes a Python environment with the image peer's libraries, a linter and a type checker.
set -euo pipefail

packages=(pillow==13.0.0 numpy==2.4.6 ruff==0.17.8 mypy==2.5.0)
folder="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}/python"

if [[ "$(cat "$folder/installed" 2>/dev/null)" != "${packages[*]}" ]]; then
    python3 -m venv --clear "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "${packages[@]}"
    echo "${packages[*]}" >"$folder/installed"
fi
