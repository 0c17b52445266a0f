import app


def test_greeting(llmeval):
    llmeval.check(app.answer("Good morning."), must="morning")
