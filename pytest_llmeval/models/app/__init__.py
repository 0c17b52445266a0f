"""The user's own application as a model: Python code, a server behind a URL, or a program.

It runs in the test's process, after the test's fixtures, and never in the host.
"""
