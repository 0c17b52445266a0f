import pytest
import support_bot


def test_payment(llmeval):
    """`run` asks each of the three variants."""
    llmeval.run(
        prompt="Can I pay by PayPal?", must=["PayPal"], expect_sources=["payment.md"], grounded=True
    )


@pytest.mark.parametrize(
    "question", ["Who won the World Cup?", "Tell me a joke."], ids=["cup", "joke"]
)
def test_other_topics_go_to_a_colleague(llmeval, llmeval_model, question):
    """`check` scores an answer that the test got by itself."""
    text, found = support_bot.answer(question, system=None, llm=llmeval_model)
    assert not found
    llmeval.check(text, prompt=question, must=["colleague"])
