from pytest_llmeval import Reply


def local(prompt):
    return Reply("Paris", confidence=0.9 if "France" in prompt else 0.2, cost=0.0)


def remote(prompt):
    return Reply("Paris or Lima", cost=0.01)
