import pytest

from kernelwatch.git.command import Git
from kernelwatch.git.remote import commit_url
from tests.kernelwatch.site.published import build, data_of
from tests.kernelwatch.site.sample import Sample
from tests.scratch import Repository

GITHUB, GITLAB = "https://github.com/me/toy/commit/", "https://gitlab.com/us/gpu/toy/-/commit/"


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("https://github.com/me/toy", GITHUB),
        ("https://www.GitHub.com/me/toy.git/", GITHUB),
        ("git@github.com:me/toy.git", GITHUB),
        ("git@github.com-work:me/toy.git", GITHUB),
        ("ssh://git@ssh.github.com:443/me/toy.git", GITHUB),
        ("git://github.com/me/toy.git", GITHUB),
        ("https://x-access-token:SECRET@github.com/me/toy.git", GITHUB),
        ("https://me@example.org:SEC@RET@github.com/me/toy?token=SECRET#SECRET", GITHUB),
        ("https://gitlab-ci-token:SECRET@gitlab.com/us/gpu/toy.git", GITLAB),
        ("git@gitlab.com:us/gpu/toy.git", GITLAB),
        ("ssh://git@gitlab.com:22/us/gpu/toy", GITLAB),
        ("https://github.com.example.org/me/toy", None),
        ("https://example.org/github.com/me/toy", None),
        ("https://github.com:SECRET@example.org/me/toy", None),
        ("https://github.com:1/SECRET@example.org/me/toy", None),
        ("github.com/me/toy", None),
        ("/srv/git/toy.git", None),
    ],
)
def test_origin_gives_the_address_of_a_commit(tmp_path, origin, expected):
    Repository(tmp_path).git("remote", "add", "origin", origin)
    assert commit_url(Git(tmp_path)) == expected


def test_the_site_takes_it_unless_a_setting_gives_another(tmp_path):
    sample = Sample(tmp_path, story=[0])
    sample.git("remote", "add", "origin", "https://me:SECRET@github.com/me/toy.git")
    # "#" is asv's default.
    for setting, expected in {"https://example.org/": "https://example.org/", "#": GITHUB}.items():
        build(tmp_path, sample.html, charts=False, commit_url=setting)
        assert data_of(sample.html)["commitUrl"] == expected
    assert not [p for p in sample.html.rglob("*.*") if b"SECRET" in p.read_bytes()]
