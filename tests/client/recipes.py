"""The code in docs/enqueueing.md, and running programs as their users would."""

import asyncio
import os
import re
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, CompletedProcess

CHECKOUT = Path(__file__).parents[2]
FETCHED = Path(sys.prefix)  # `make clients` puts Django's LTS and node-pg inside the virtual environment.


def recipes():
    """Each heading's blocks of code."""
    found, heading = {}, None
    page = (CHECKOUT / "docs" / "enqueueing.md").read_text()
    for match in re.finditer(r"^#+ ([^\n]+)|^```\w*\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if match[1]:
            heading = match[1]
        else:
            found.setdefault(heading, []).append(match[2])
    return found


async def run(*command, cwd, exit_code=0, input=None, **environment):
    __tracebackhide__ = True
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=cwd,
        env={"PATH": os.environ["PATH"], **environment},
        stdin=PIPE if input else DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
    )
    try:
        stdout, stderr = map(bytes.decode, await process.communicate(input and input.encode()))
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == exit_code, stdout + stderr
    return CompletedProcess(command, exit_code, stdout, stderr)
