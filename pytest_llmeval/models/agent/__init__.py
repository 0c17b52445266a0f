"""An agent behind a URL, which answers with JSON or a stream of events."""
