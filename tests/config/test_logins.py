import pytest

from heeler.briefing import known_secrets
from heeler.logins import passwords_in

PASSWORD = "correct-horse-battery"


@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("https://ann:p%40ss@shop.example/orders", "p@ss"),
        ("https://ann:p@ss@shop.example?mail=ann@shop.example", "p@ss"),
        ("postgresql://ann:wh?t#ver@one:5432,two:5432/shop", "wh?t#ver"),
        ("postgresql://one/shop?user=ann&password=p%26ss&sslmode=require", "p&ss"),
    ],
)
def test_a_password_is_found_as_its_server_would_read_it(url, password):
    assert password in passwords_in(url)


@pytest.mark.parametrize("url", ["https://ann@shop.example:8443/a@b", "data/journal.db", "a:b@c"])
def test_nothing_else_is_taken_for_a_password(url):
    assert passwords_in(url) == []


@pytest.mark.parametrize("url", [f"ann:{PASSWORD}@one/shop", f"one/shop?password={PASSWORD}"])
def test_a_runtime_hides_the_password_of_its_store_wherever_the_url_has_it(url):
    assert known_secrets([], [], f"postgresql://{url}").hide(f"as {PASSWORD}") == "as [secret]"
