import pytest

from kodik_cli.memory.facts import find_personal


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("card", "pay with 4111 1111 1111 1111."),
        ("card", "карта 2200-1234-5678-9019"),
        ("card", "5555555555554444"),
        ("card", "amex 3782 822463 10005"),
        ("card", "4111\u00a01111\u00a01111\u00a01111 123"),
        ("passport", "паспорт 4509 123456"),
        ("passport", "Паспорт: серия 45 09 № 123456"),
        ("passport", "серия 4509 номер 123456"),
        ("passport", "загранпаспорт 75 1234567"),
        ("passport", "Passport No. X1234567"),
        ("passport", "her passport number is 123456789"),
        ("phone", "call +7 (916) 123-45-67"),
        ("phone", "+79161234567"),
        ("phone", "8 916 123\u201345\u201367"),
        ("phone", "+44 20 7946 0958"),
        ("phone", "(415) 555-0134"),
        ("phone", "415-555-0134"),
        ("phone", "телефон: 916 123 45 67"),
    ],
)
def test_personal_numbers_are_found(kind, text):
    assert find_personal(text) == f"a {kind} number"


@pytest.mark.parametrize(
    "text",
    [
        "order 4111 1111 1111 1112",
        "released 2026-03-01T09:30:00+03:00, at 1772357400000",
        "the host is 192.168.100.200, ports 8080 8081 8082",
        "version 1.2.3+20260301093000",
        "passport.js is pinned at commit 1234567",
        "the mobile build broke on 2026-03-01 12:30",
        "id 550e8400-e29b-41d4-a716-446655440000",
        "the limit is 2147483647 bytes",
        "phone numbers are stored as E.164",
    ],
)
def test_a_programmers_numbers_are_not(text):
    assert find_personal(text) is None
