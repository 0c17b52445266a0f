"""`llmeval serve`: an HTTP API over the suites and run folders of one project."""
