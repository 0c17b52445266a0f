"""The models that run on this machine.

Tests see only `model.py` and `encoders.py`, which describe a model and send its calls to the host.
`store.py` finds its files. All else is imported in the host, and needs an extra.
"""

FIRST_REVISION = 1
"""Part of every local model's `version`, which stored baselines hold."""

ENGINE_REVISION = 3
"""Raise it whenever a reply can change, and report it as `changed_in` on the replies that do.

Cached replies are then generated again, and the gate blames the upgrade. Revision 2 pads batches,
adds a missing BOS, keeps a system prompt that the template has no place for, and lets thinking be
turned off. Revision 3 thinks only when asked, gives thoughts room of their own, and pads K-quants
to 4 rows in place of 8.
"""
