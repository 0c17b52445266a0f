from pytest_llmeval import Answer, Registry, Verdict


def max_words(answer: Answer, most: int) -> Verdict:
    count = len(answer.text.split())
    return Verdict(count <= most, f"{count} of at most {most}")


def pytest_llmeval_register(registry: Registry) -> None:
    registry.add_check("max_words", max_words)
    registry.add_metric("ends_with", lambda text, targets, extras: text.endswith(targets[0]))
    registry.add_suite_metric("characters", lambda answer: len(answer.text), better="lower")
