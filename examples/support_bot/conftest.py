"""Connects the bot to the plugin's local model, so that all workers share one copy of it."""

import support_bot

from pytest_llmeval import Reply


def pytest_llmeval_register(registry):
    registry.add_model_kind("answers", answers)
    registry.add_model_kind("triage", triage)


def answers(source):
    llm = source.build(source.argument)

    def bot(prompt, system):
        text, found = support_bot.answer(prompt, system, llm)
        return Reply(text, retrieved=found)

    return bot


def triage(source):
    llm = source.build(source.argument)
    return lambda prompt: support_bot.triage(prompt, llm)
