"""Runs this example with no key. The teacher is a script behind the real SDK, and no model.

Its rewrites are fixed, so this shows the loop and the student, and nothing about teaching.
"""

import os
import re
import sys
from pathlib import Path

from pytest_llmeval.cli import main

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent.parent / "tests"))

from fake_api import FakeApi, Say  # noqa: E402

RULE = "Name the city in the user's message. Reply with the name of the city and nothing else."
SHOTS = [
    ("Our bus to Munich is late.", "Munich"),
    ("Can I change my seat on the Paris flight?", "Paris"),
    ("Is there a gym at the hotel in Boston?", "Boston"),
    ("I lost my ticket in Rome.", "Rome"),
]
CHAT = "\n".join(f"user\n{ask}\nassistant\n{city}" for ask, city in SHOTS)
REWRITES = {
    2: RULE,
    3: f"Extract the city.\n\n{CHAT}",
    4: f"{RULE}\n\n" + "\n\n".join(f"Message: {ask}\nCity: {city}" for ask, city in SHOTS),
}

with FakeApi() as api:
    api.default = lambda seen: Say(REWRITES[int(re.findall(r"for round (\d+)", seen.prompt)[-1])])
    os.environ.update(ANTHROPIC_BASE_URL=api.url.removesuffix("/v1"), ANTHROPIC_API_KEY="none")
    os.chdir(HERE)
    options = ["--teacher", "anthropic:scripted", "--out", ".llmeval/distill/scripted"]
    sys.exit(main(["distill", "prompt.md", *options, *sys.argv[1:]]))
