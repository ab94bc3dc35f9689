import pytest

from proxy.core.policy.redis_url import RedisUrl, read_redis_url


def test_a_sentinel_url_keeps_the_two_logins_apart():
    url = read_redis_url("rediss+sentinel://u:p@a,[::1]:7/my%20main/2?sentinel_password=s%26&ssl_ca_certs=ca")
    hosts = ("a", 26379), ("::1", 7)
    assert url == RedisUrl("sentinel", hosts, "rediss://u:p@a/2?ssl_ca_certs=ca", "my main", {"password": "s&"})


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:secret@a,b", "host"),
        ("redis+sentinel://:secret@a", "/service"),
        ("redis+cluster://:secret@a/1", "host"),
        ("redis+cluster://:secret@a?db=1", "no option"),
        ("redis+cluster://:secret@a:99999", "65535"),
        ("redis://a?sentinel_password=secret", "takes db="),
        ("redis+ring://:secret@a", "cluster"),
    ],
)
def test_a_bad_url_is_refused_with_the_cause_and_without_its_password(url, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        read_redis_url(url)
    assert "secret" not in str(refusal.value)
