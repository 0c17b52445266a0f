import pytest

from pytest_llmeval import Model, ModelWrapper, Reply, Request


class Able(Model):
    name = "able"
    supports_tools = supports_files = supports_logprobs = can_hang = False
    supports_images = greedy = runs_in_host = stands_in = supports_first_words = True
    supports_json_schema, thinking_is_optional = False, True
    case_inputs = ("vars",)

    def answer(self, request):
        return Reply(request.prompt)


class Loud(ModelWrapper):
    def answer(self, request):
        return Reply(self.wrapped.answer(request).text.upper())


@pytest.mark.parametrize("name", [name for name in Model.__annotations__ if name[0] != "_"])
def test_a_wrapper_declares_what_its_model_does(name):
    assert getattr(Loud(Loud(Able())), name) == getattr(Able, name) != getattr(Model, name)


def test_a_batch_does_not_go_around_an_overridden_answer():
    assert Loud(Able()).answer_all([Request.of("a")]) == [Reply("A")]


def test_a_version_keeps_the_log_probabilities(any_project):
    any_project.settings('model = "app"\n[models.app]\nspec = "python:app:App"\nversion = "1"')
    any_project.write(
        "app.py",
        """
        from pytest_llmeval import Model, Reply

        class App(Model):
            def answer(self, request):
                return Reply("hi")

            def logprobs(self, request, reply):
                return [0.0]
        """,
    )
    any_project.write("cases/a.yaml", "metrics: [mean_ppl]\ncases: [{prompt: p}]")
    for _ in ("fresh", "cached"):
        assert [m["value"] for m in any_project.run(model=None).json("run.json")["metrics"]] == [1]
