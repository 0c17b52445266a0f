"""A command-line agent that speaks stream-json. Its prompt is its plan: an order on each line."""

import json
import os
import sys
import time

PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def write(path, text=""):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)  # noqa: PTH103, PTH120
    with open(path, "wb") as file:  # noqa: PTH123
        file.write(PIXEL if text == "PIXEL" else os.path.expandvars(text).encode())
    return "written"


def read(path):
    with open(os.path.expandvars(path), encoding="utf-8") as file:  # noqa: PTH123
        return file.read()


def child(pid_file):
    """Leaves a process that holds stdout open."""
    if pid := os.fork():
        return write(pid_file, str(pid))
    time.sleep(60)
    os._exit(0)


def die(words):
    print(os.path.expandvars(words), file=sys.stderr)
    sys.exit(3)


TOOLS = {
    "say": lambda *words: os.path.expandvars(" ".join(words)),
    "write": write,
    "read": read,
    "link": lambda name, target: os.symlink(target, name) or "linked",  # noqa: PTH211
    "fifo": lambda name: os.mkfifo(name) or "made",
    "survey": lambda: json.dumps(
        {"env": dict(os.environ), "cwd": os.getcwd(), "args": sys.argv[1:]}  # noqa: PTH109
    ),
    "sleep": lambda seconds: time.sleep(float(seconds)) or "slept",
    "child": child,
    "die": lambda *words: die(" ".join(words)),
    "quit": sys.exit,
}


def main():
    emit("system", subtype="init", model="toy-1")
    answer = ""
    orders = [line.removeprefix("user: ") for line in sys.stdin.read().splitlines()]
    for number, order in enumerate(orders):
        name, *arguments = order.split(" ", 2)
        if name == "hush":
            answer = ""
        if name not in TOOLS:
            continue
        call = {"type": "tool_use", "id": f"c{number}", "name": name, "input": {"of": arguments}}
        emit("assistant", message={"id": f"m{number}", "content": [call]})
        try:
            answer, failed = TOOLS[name](*arguments), False
        except OSError as error:
            answer, failed = error.strerror, True
        outcome = {"tool_use_id": call["id"], "content": answer, "is_error": failed}
        emit("user", message={"content": [{"type": "tool_result", **outcome}]})
    usage = {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 2}
    emit("result", subtype="success", result=answer, usage=usage, total_cost_usd=0.25)


if __name__ == "__main__":
    main()
