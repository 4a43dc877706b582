"""No credential and no query value of a URL reaches a name that cwatr shows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cwatr.runtime.addresses import public_name


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("https://token@host.org/a.jpg?anything=1#b=2", "https://host.org/a.jpg"),
        ("https://me@mail.org:pw@host.org/a@2x.jpg", "https://host.org/a@2x.jpg"),
        ("https://me:pw@nas/a@2x.jpg", "https://nas/a@2x.jpg"),
        ("https://host.org/a.jpg;jsessionid=1", "https://host.org/a.jpg"),
        ("rtsp://admin:12/3@10.0.0.2:554/live", "rtsp://10.0.0.2:554/live"),
        ("rtsp://admin:p/w@camera", "rtsp://camera"),
        ("rtsp://10.0.0.2/user=admin&password=pw", "rtsp://10.0.0.2/user=admin"),
        ("zip://a.jpg::https://me:pw@host.org/b.zip?k=1", "zip://a.jpg::https://host.org/b.zip"),
        ("/photos/\udce9?.jpg", "/photos/\\xe9?.jpg"),
    ],
)
def test_secrets_go(location, name):
    assert public_name(location) == name


@pytest.mark.parametrize(
    "location",
    [
        "http://store:9000/me@mail.org/a@2x.jpg",
        "https://host.org/@me/é.jpg",
        "s3://bucket/year=2020/a#1&b=2.jpg",
        "abfs://photos@account.example/a.jpg",
        "file:///photos/what?.jpg",
    ],
)
def test_the_rest_stays(location):
    assert public_name(location) == location


@given(st.text("ab:/?#@&=%!", min_size=1), st.sampled_from(["10.0.0.2", "host.org", "nas:8080"]))
def test_a_password_need_not_be_escaped(password, host):
    assert (
        public_name(f"http://me:{password}@{host}/a.jpg?key={password}") == f"http://{host}/a.jpg"
    )
