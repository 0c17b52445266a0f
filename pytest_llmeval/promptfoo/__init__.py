"""Runs the JavaScript and Python of a promptfoo config, for the cases that were imported from it.

Nothing here is built in. A case file can run code only once a `conftest.py` has asked for that.
"""

from functools import partial
from pathlib import Path

from pytest_llmeval.core.registry import Registry
from pytest_llmeval.promptfoo.checks import checks_that_run
from pytest_llmeval.promptfoo.inputs import with_written_inputs
from pytest_llmeval.promptfoo.models import ScriptModel
from pytest_llmeval.promptfoo.scripts import Scripts

__all__ = ["register_scripts"]


def register_scripts(registry: Registry, root: Path) -> None:
    """Let cases name scripts, which are found from `root`.

    It adds the checks `javascript`, `python` and `transformed`, `{from_script: ...}` for a prompt
    or a var, and the model kind `promptfoo:`.

    Example: `register_scripts(registry, root=Path(__file__).parents[1])`
    """
    scripts = Scripts(root)
    for check in checks_that_run(scripts):
        registry.add(check)
    registry.case_rewriters.append(partial(with_written_inputs, scripts))
    registry.add_model_kind("promptfoo", partial(ScriptModel, scripts))
