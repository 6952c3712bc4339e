"""What `xpuhal stats` does, with Pillow and NumPy on all cores. Prints the number of pixels."""

import sys
from multiprocessing import Pool

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def histogram(path: str) -> NDArray[np.int64]:
    with Image.open(path) as image:
        # Pillow counts in C, several times faster than numpy.bincount.
        counted = image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB")
        counts = np.array(counted.histogram(), dtype=np.int64).reshape(-1, 256)
    return np.broadcast_to(counts[:3], (3, 256))


def main() -> None:
    total = np.zeros((3, 256), dtype=np.int64)
    with Pool() as pool:
        for counts in pool.imap_unordered(histogram, sys.argv[1:], chunksize=16):
            total += counts
    levels, pixels = np.arange(256), total[0].sum()
    mean = total @ levels / pixels
    std = np.sqrt(total @ levels**2 / pixels - mean**2)
    print(pixels, mean, std)


if __name__ == "__main__":
    main()
