#!/usr/bin/env python3
"""Write build/lint/compile_commands.json, which is the build's with Clang's precompiled headers in place of GCC's.

clang-tidy can't read GCC's, and would spend a third of its time parsing the same system headers for every file.
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path

HEADER = "cmake_pch.hxx"


def optimisation(arguments: list[str]) -> list[str]:
    return [word for word in arguments if word.startswith("-O")][-1:]


def main() -> None:
    compiler, build = sys.argv[1], Path(sys.argv[2]).resolve()
    folder = build / "lint"
    folder.mkdir(exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    precompiled: dict[str, str] = {}
    levels: dict[str, list[str]] = {}
    for entry in entries:
        entry["arguments"] = shlex.split(entry.pop("command"))
        if entry["file"].endswith(f"{HEADER}.cxx"):
            header = entry["file"].removesuffix(".cxx")
            precompiled[header] = str(folder / f"{len(precompiled)}.pch")
            levels[header] = optimisation(entry["arguments"])
            options = entry["arguments"][1 : entry["arguments"].index("-include")]
            command = [compiler, *options, "-w", "-fpch-instantiate-templates", header, "-o", precompiled[header]]
            subprocess.run(command, cwd=entry["directory"], check=True)

    for entry in entries:
        arguments = entry["arguments"]
        for place, argument in enumerate(arguments):
            # Clang refuses a header that was precompiled at another level, and some sources have their own.
            if argument in precompiled and levels[argument] == optimisation(arguments):
                arguments[place - 1 : place + 1] = ["-include-pch", precompiled[argument]]
    (folder / "compile_commands.json").write_text(json.dumps(entries))


if __name__ == "__main__":
    main()
