"""An application's calls to models: seen at its HTTP client, recorded and replayed."""
