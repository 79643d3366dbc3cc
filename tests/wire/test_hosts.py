import pytest

from jobd.wire.hosts import MOST_HOSTS, Hosts, expand_hosts, merged_hosts, same_host


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", ""),
        ("n1", "n1"),
        ("n[1-3],login", "n1 n2 n3 login"),
        ("n[08-10,012]", "n08 n09 n10 n012"),
        ("r[1-2]n[1-2].east", "r1n1.east r1n2.east r2n1.east r2n2.east"),
        ("a a\nb  a ", "a b"),
        ("10.0.0.1,fe80::1", "10.0.0.1 fe80::1"),
    ],
)
def test_a_list_of_hosts_is_expanded(text, hosts):
    assert expand_hosts(text) == tuple(hosts.split())


@pytest.mark.parametrize(
    "text",
    ["?", "n[1-", "n[3-1]", "n[a]", "n[1,,2]", "(null)", "a;b", "n\x1b[31m", "x" * 300,
     f"n[0-{MOST_HOSTS}]", "n[1-999999999999999999]", "n" + "[0-9]" * 40],
)  # fmt: skip
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="host"):
        expand_hosts(text)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("n1", "N1.east.example.", True),
        ("n1.east", "n1.east.example", True),
        ("n1.east", "n1.west", False),
        ("n1", "n10", False),
        ("10.0.0.1", "10.0.0.2", False),
    ],
)
def test_names_are_the_same_only_if_one_just_adds_a_domain(one, other, same):
    assert same_host(one, other) is same_host(other, one) is same


def test_an_exact_name_wins_and_a_short_one_finds_all_that_it_could_be():
    hosts = Hosts([("n1.east", 1), ("n1.west", 2), ("n2", 3), ("n2.east", 4)])
    assert [hosts.find(name) for name in ("n1", "n1.west", "n2", "n3")] == [[1, 2], [2], [3], []]


def test_merging_keeps_namesakes_apart():
    assert merged_hosts(("n1",), ("n2", "n1.east", "n1.west")) == ("n1.east", "n2", "n1.west")
    assert merged_hosts(("n1.east", "n2"), ("n1",)) == ("n1.east", "n2")
