collect_ignore = ["b21427d", "202d689"]
