from pathlib import Path

from tests.client.recipes import recipes


def test_the_readme_shows_the_django_settings_that_the_tests_run():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    assert [block.strip() in readme for block in recipes()["Settings"]] == [True, True]
