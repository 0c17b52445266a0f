"""What a saved baseline holds, read as a user's script would read it."""

import json


def saved_files(root, name="main"):
    folder = root / "baselines" / f"{name}.cases"
    return {file.name: file.read_text("utf-8") for file in sorted(folder.iterdir())}


def saved_cases(root, name="main"):
    files = saved_files(root, name)
    cases = [json.loads(text) for file, text in files.items() if file.endswith(".json")]
    return sorted(cases, key=lambda case: (case["suite"], case["id"], case["model"]))


def edit_saved(root, case_id, name="main", **changes):
    for file in (root / "baselines" / f"{name}.cases").glob("*.json"):
        if (case := json.loads(file.read_bytes()))["id"] == case_id:
            file.write_text(json.dumps(case | changes), "utf-8")
