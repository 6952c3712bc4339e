"""Draws the images in samples/, one for each format that `xpuhal stats` reads."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

FOLDER = Path(__file__).resolve().parent.parent / "samples"


def picture(*channels: NDArray[np.float64]) -> Image.Image:
    """An image from channels that range from 0 to 1."""
    levels = np.rint(255 * np.stack(channels, axis=-1).squeeze())
    return Image.fromarray(levels.astype(np.uint8))


def main() -> None:
    x, y = np.meshgrid(np.linspace(0, 1, 64), np.linspace(0, 1, 48))
    rings = 0.5 + 0.5 * np.cos(25 * np.hypot(x - 0.5, y - 0.5))
    waves = 0.5 + 0.25 * (np.sin(9 * x) + np.cos(7 * y))
    picture(x, y, 1 - x * y, rings).save(FOLDER / "gradient.png")
    picture(rings, rings * x, y).save(FOLDER / "rings.jpg", restart_marker_rows=1)
    picture(waves, x * waves, 1 - waves).save(FOLDER / "waves.jpg", progressive=True)
    picture(1 - y, waves, rings * y).save(FOLDER / "ripples.webp")
    picture(waves).save(FOLDER / "hills.bmp")
    picture(x * rings).save(FOLDER / "echo.tiff", compression="tiff_lzw")


if __name__ == "__main__":
    main()
