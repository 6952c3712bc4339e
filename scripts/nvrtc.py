"""Usage: nvrtc.py LIBNVRTC FILE.cu [OPTION...]. Prints the PTX that NVRTC makes of the file."""

import ctypes
import sys
from pathlib import Path


def fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, output: str) -> str:
    """Reads one of a program's texts. NVRTC has a pair of calls for each."""
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{output}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{output}")(program, text)
    return text.value.decode()


def main(library: str, file: str, *options: str) -> None:
    nvrtc = ctypes.CDLL(library)
    program = ctypes.c_void_p()
    # Mangled names hold a hash of the program's name, which must not depend on the checkout's path.
    source, name = Path(file).read_bytes(), Path(file).name.encode()
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name, 0, None, None):
        sys.exit(f"NVRTC could not read {file}")
    arguments = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), arguments)
    log = fetch(nvrtc, program, "ProgramLog")
    if status or log:
        sys.exit(log)
    print(fetch(nvrtc, program, "PTX").rstrip())


if __name__ == "__main__":
    main(*sys.argv[1:])
