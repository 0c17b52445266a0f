"""`command:PROGRAM`: a command-line agent, run for each case in a folder of its own."""
