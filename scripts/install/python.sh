#!/usr/bin/env bash
# Makes a Python environment with the image peer's libraries, a linter and a type checker.
set -euo pipefail

packages=(pillow numpy ruff mypy)
folder="${XPUHAL_TOOLS:-$HOME/.cache/xpuhal}/python"

if [[ "$(cat "$folder/installed" 2>/dev/null)" != "${packages[*]}" ]]; then
    python3 -m venv --clear "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "${packages[@]}"
    echo "${packages[*]}" >"$folder/installed"
fi
