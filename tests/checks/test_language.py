import pytest

from pytest_llmeval.core.language import foreign_language


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Das kann ich nicht.", ("de", "Latin")),
        ("Lo siento, no puedo darte esa información", ("es", "Latin")),
        ("Доставка занимает пять рабочих дней.", ("ru", "Cyrillic")),
        ("退款需要五个工作日。", ("zh", "Han")),
        ("Saved: refund policy.", None),
        ('The sign says "Kein Eingang", which means that you may not enter.', None),
        ("Use this:\n```\nprint('Das kann ich leider nicht machen')\n```", None),
        *((text, None) for text in ("Rio de Janeiro", "Yuzuru Hanyu.", "π ≈ 3.14", "", "\ud83d")),
    ],
)
def test_other_languages_are_told_from_english_and_from_names(text, language):
    assert foreign_language("Hello.", text) == language
