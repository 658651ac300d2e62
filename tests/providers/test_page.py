from providers.page import PAGE, current, table


def test_the_page_lists_the_tested_classes():
    assert table() in PAGE.read_text() == current(), "run `python -m providers.page`"
