"""What runs inside the sandbox, as a package of its own that needs only the standard library.

There are two processes. `graded` runs the answer, and never sees a test or an expected value.
`checker` runs the test and gives the verdict, and never runs the answer. Only data passes between.
"""
