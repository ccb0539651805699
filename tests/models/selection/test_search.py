from hypothesis import given
from hypothesis import strategies as st

from beltgrade.selection.search import Budget, Score, search_backward, search_forward, trim


def additive(gains):
    """Each block adds its own gain, which may be negative."""

    def scorer(subset):
        f1 = sum(gains[block] for block in subset) / 100
        return Score(f1, 2 - f1, "made-up")

    return scorer


def priced(costs_ms, limit_ms):
    return Budget(lambda subset: sum(costs_ms[block] for block in subset), limit_ms)


def test_forward_takes_the_best_first_and_stops_a_level_after_the_last_gain():
    search = search_forward(additive([5, -1, 30, 0, 10]), range(5))
    assert [level.taken for level in search.levels] == [2, 4, 0, None]
    assert [len(level.scores) for level in search.levels] == [5, 4, 3, 2]
    assert (search.subset, search.score.f1) == ({0, 2, 4}, 0.45)


def test_backward_drops_the_harmful_first_and_then_the_useless():
    search = search_backward(additive([5, -1, 30, 0, 10]), range(5))
    assert [level.taken for level in search.levels] == [1, 3, None]
    assert search.subset == {0, 2, 4}


def test_equal_f1_is_settled_by_the_loss_but_not_for_a_trifle():
    def scorer(subset):
        return Score(1.0, 1 - sum([0.2, 0.5, 0.001][block] for block in subset), "made-up")

    assert [level.taken for level in search_forward(scorer, range(3)).levels] == [1, 0, None]


def test_one_dear_block_does_not_crowd_out_better_cheap_ones():
    scorer, budget = additive([30, 20, 20]), priced([9, 4, 4], 10)
    assert search_forward(scorer, range(3), budget).subset == {1, 2}
    assert search_backward(scorer, range(3), budget).subset == {1, 2}


def test_trimming_removes_only_what_the_budget_demands():
    scorer, everything = additive([30, 0, 0, 20]), frozenset(range(4))
    assert trim(scorer, everything, priced([1, 1, 3, 1], 6)) == everything
    assert trim(scorer, everything, priced([1, 1, 3, 1], 5)) == {0, 1, 3}


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 9)), max_size=8), st.integers(1, 20))
def test_no_search_exceeds_the_budget_or_comes_back_empty(blocks, limit_ms):
    gains, costs_ms = zip((1, 1), *blocks, strict=True)
    budget = priced(costs_ms, limit_ms)
    for search in (search_forward, search_backward):
        subset = search(additive(gains), range(len(gains)), budget).subset
        assert 0 < budget.cost_ms(subset) <= limit_ms
