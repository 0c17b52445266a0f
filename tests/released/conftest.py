collect_ignore = ["b21427d"]
