from agents.lm.bounded_cache import Store


def test_the_least_recently_used_goes_first():
    store = Store(5)
    store.put("a", 1, cost=2)
    store.put("b", 2, cost=2)
    store.get("a")
    store.put("c", 3, cost=2)
    assert [store.get(key) for key in "abc"] == [1, None, 3]


def test_a_replaced_value_is_charged_once():
    store = Store(5)
    store.put("a", 1, cost=2)
    store.put("a", 2, cost=3)
    assert (store.get("a"), store.cost) == (2, 3)


def test_a_value_over_the_budget_does_not_flush_the_rest():
    store = Store(5)
    store.put("a", 1)
    store.put("b", 2, cost=6)
    assert (store.get("a"), store.get("b"), store.cost) == (1, None, 1)


def test_a_lower_budget_keeps_the_latest_at_once():
    store = Store(5)
    for key in "abc":
        store.put(key, key)
    store.get("a")
    store.budget = 2
    assert ([store.get(key) for key in "abc"], store.budget) == (["a", None, "c"], 2)
