import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from relay_env import InputError
from relay_runs.folder import Run, locked, open_run
from relay_runs.shards import as_shard
from relay_runs.work import fill, produce
from tests.toy_study import EXPECTED, WORK, add_rows, notes, shard, study, tables


@pytest.fixture
def home(tmp_path):
    return tmp_path / "run"


def opened(path, **options):
    return open_run(path, "toy", options, {})


def test_one_process_does_each_unit_once_and_a_second_run_does_none(home):
    study(home)
    study(home, batch_size=3)
    assert tables(home) == EXPECTED
    assert sorted(notes(home)) == WORK


@pytest.mark.parametrize("order", [*permutations((1, 2, 3)), (0, 1, 2)])
def test_shards_in_any_order_split_the_rows_and_the_last_one_merges(home, order, capsys):
    for index in order:
        before = len(notes(home))
        shard(home, index, 3)
        done = notes(home)[before:]
        assert ("report" in done) == (index == order[-1])
        assert ("is done. Rows left" in capsys.readouterr().err) == (index != order[-1])
        assert 1 <= sum(one.startswith("first") for one in done) <= 4
    assert tables(home) == EXPECTED
    assert sorted(notes(home)) == sorted([*WORK, "report"])


@pytest.mark.parametrize("together", [False, True])
def test_shards_at_once_do_no_unit_twice(home, together):
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda index: shard(home, index, 5, together=together), range(5)))
    assert tables(home) == EXPECTED
    assert sorted(set(notes(home))) == sorted([*WORK, "report"])
    assert len([one for one in notes(home) if one != "report"]) == len(WORK)
    assert not list(home.rglob("*.claim"))


def test_shards_that_batch_differently_still_double_no_row(home):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda index: shard(home, index, 3, index, together=True), (1, 2, 3)))
    assert tables(home) == EXPECTED


def test_one_process_or_other_shards_finish_what_some_shards_began(home):
    shard(home, 2, 3)
    shard(home, 1, 4)
    study(home)
    assert tables(home) == EXPECTED
    assert sorted(notes(home)) == WORK


def test_a_study_that_reads_its_rows_never_sees_only_some(home):
    seen = []
    for index in (1, 2):
        with as_shard(index, 2), opened(home) as run:
            add_rows(home, run, "inner", 2)
            seen.append(list(Run.read(home).rows()))
    assert seen == [EXPECTED["inner/rows.jsonl"]]


@pytest.mark.parametrize("fails", [False, True])
def test_a_needed_file_is_waited_for_and_taken_over_if_its_shard_fails(home, fails):
    begun, go_on, makers = threading.Event(), threading.Event(), []

    def work(index):
        def make(_):
            begun.set()
            go_on.wait(60)
            if fails and index == 1:
                raise MemoryError
            makers.append(index)
            (home / "fit").touch()

        with as_shard(index, 2), opened(home) as run:
            produce(run, "fit", {home / "fit": None}, make)
            return (home / "fit").exists()

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(work, 1)
        begun.wait(60)
        second = pool.submit(work, 2)
        with pytest.raises(TimeoutError):
            second.result(0.3)
        go_on.set()
        assert second.result()
        assert isinstance(first.exception(), MemoryError) == fails
    assert makers == [2 if fails else 1]


def test_only_other_shards_may_share_a_folder(home):
    def refused(message, attempt):
        with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match=message):
            pool.submit(attempt).result()

    with as_shard(1, 2), opened(home):
        refused("another process", lambda: study(home))
        refused("another process", lambda: locked(home).__enter__())
        refused("shard 1/2 is already running", lambda: shard(home, 1, 2))
    with opened(home):
        refused("another process", lambda: shard(home, 1, 2))
    study(home)
    assert tables(home) == EXPECTED


def test_a_shard_with_other_options_is_refused(home):
    shard(home, 1, 2)
    with pytest.raises(InputError, match="seed was None"), as_shard(2, 2), opened(home, seed=1):
        pass


def test_a_shard_refused_before_any_work_does_not_block_the_corrected_ones(home):
    with pytest.raises(InputError, match="typo"), as_shard(1, 2), opened(home, seed=1):
        raise InputError("typo")
    shard(home, 2, 2)
    assert "report" not in notes(home)


def test_a_deleted_row_is_redone_in_its_place(home):
    study(home)
    first, _, *rest = (home / "rows.jsonl").read_text().splitlines(keepends=True)
    (home / "rows.jsonl").write_text("".join([first, *rest]))
    study(home)
    assert tables(home) == EXPECTED
    assert notes(home)[len(WORK) :] == ["first 0"]


@pytest.mark.parametrize("made", [[], [1, 2], [1, 1]])
def test_rows_that_do_not_match_their_keys_are_an_error(home, made):
    rows = [{"n": n} for n in made]
    with pytest.raises(ValueError, match="agree"), opened(home) as run:
        fill(run, "odd", [1], lambda _: rows, key=["n"], keys_of=lambda n: [(n,)])
    assert not list(run.rows())
