import json

from fake_api import Raw

SECRET = "tok/0123456789abcdef"


def sse(*events):
    """Each event is its raw lines, its data, or a name and its data."""
    blocks = []
    for event in events:
        if isinstance(event, tuple):
            blocks.append(f"event: {event[0]}\ndata: {json.dumps(event[1])}")
        else:
            blocks.append(event if isinstance(event, str) else f"data: {json.dumps(event)}")
    return "".join(f"{block}\n\n" for block in blocks).encode()


def stream(*events, **options):
    return Raw(sse(*events), headers={"content-type": "text/event-stream"}, **options)


def calls(result):
    return [(c.name, c.arguments, c.result, c.error) for c in result.trace.tool_calls]
