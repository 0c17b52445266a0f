import shlex
import subprocess
import sys
import time
from pathlib import Path

TOY_FILE = Path(__file__).with_name("toy_agent.py")
PYTHON = f"{shlex.quote(sys.executable)} -IS"
TOY = f"command:{PYTHON} {shlex.quote(str(TOY_FILE))}"
SECRET = "tok/0123456789abcdef"


def named(spec=TOY, more=""):
    """The settings of the model "it". `more` goes on in its table."""
    return f"[models.it]\nspec = '''{spec} '''\n{more}\n"


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid_file):
    listing = ["ps", "-o", "stat=", "-p", pid_file.read_text()]
    return subprocess.run(listing, capture_output=True, check=False).stdout.strip()[:1] in b"Z"
