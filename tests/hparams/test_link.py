import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from stepjudge.hparams.link import Link


@pytest.mark.parametrize(
    ("text", "link", "name"),
    [
        ("unthrottled", Link("unthrottled"), "unthrottled"),
        (" PCIe ", Link("pcie"), "pcie"),
        ("shaped:200mbit", Link("shaped", 200_000_000), "shaped:200mbit"),
        ("shaped:0.2Gbit", Link("shaped", 200_000_000), "shaped:200mbit"),
        ("shaped:2500mbit", Link("shaped", 2_500_000_000), "shaped:2.5gbit"),
        ("Isolated:0.05gbit", Link("isolated", 50_000_000), "isolated:50mbit"),
        ("shaped:1kbit", Link("shaped", 1000), "shaped:1kbit"),
    ],
)
def test_a_profile_has_one_name(text, link, name):
    assert Link.parse(text) == link
    assert str(link) == name


@pytest.mark.parametrize(
    "text",
    ["", "shaped", "shaped:200", "shaped:200mb", "shaped:0mbit", "shaped:-1mbit", "shaped:0.5kbit"],
)
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="such as shaped:200mbit"):
        Link.parse(text)


@given(st.integers(1000, 10**15 - 1))
@example(1_234_567_891)
def test_the_name_keeps_the_rate(rate):
    assert Link.parse(str(Link("shaped", rate))).bits_per_second == rate
