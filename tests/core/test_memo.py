import weakref

import pytest

from proxy.core.memo import Memo, bytes_of


class Work:
    def __init__(self, text):
        self.text = text


@pytest.mark.parametrize(("ending", "kept"), [(".", 9), ("😀", 2)])
def test_functions_share_one_budget_of_bytes_and_the_latest_work_stays(ending, kept):
    memo = Memo(1_000_000)
    both = [memo(lambda work, text: bytes_of(work.text, text))(lambda text: Work(text)) for _ in range(2)]
    texts = [f"{number:100000}{ending}" for number in range(20)]
    done = [weakref.ref(function(text)) for text in texts for function in both]
    assert [one() is not None for one in done] == [False] * (len(done) - kept) + [True] * kept
    assert [function(texts[-1]) for function in both] == [one() for one in done[-2:]]


def test_work_that_is_larger_than_the_budget_is_done_and_pushes_nothing_out():
    work_on = Memo(10_000)(lambda _, text: bytes_of(text))(Work)
    small = work_on("small")
    assert work_on("x" * 20_000).text == "x" * 20_000 and work_on("small") is small
