"""The steps of running one case, which the runner takes and the host rehearses."""
