"""The replies that have been paid for, and the tokens that they took."""

from collections import Counter
from collections.abc import Iterable, Mapping
from threading import Lock

from relay_runs.folder import Row
from relay_runs.ledger import Ledger

TABLE = "replies"


def usage_of(replies: Iterable[Row]) -> Counter[str]:
    """The sums of `requests`, `input_tokens`, `output_tokens`, and `estimated` requests."""
    usage: Counter[str] = Counter()
    for reply in replies:
        counts = {name: reply[name] for name in ("input_tokens", "output_tokens", "estimated")}
        usage.update(counts, requests=1)
    return usage


def tokens_in(usage: Mapping[str, int]) -> int:
    return usage["input_tokens"] + usage["output_tokens"]


def described(usage: Mapping[str, int]) -> str:
    guessed = f" The server gave no count for {usage['estimated']:,}, so theirs are estimates."
    return (
        f"Tokens used: {tokens_in(usage):,} ({usage['input_tokens']:,} in and "
        f"{usage['output_tokens']:,} out), in {usage['requests']:,} requests."
        + guessed
        * bool(usage["estimated"])
    )


class ReplyCache:
    """Replies by the checksum of their request. Threads may share it.

    Args:
        ledger: A run's table, which other agents and shards also add to. Without one, the
            replies last as long as the process.
    """

    def __init__(self, ledger: Ledger | None = None) -> None:
        self._ledger, self._end, self._lock = ledger, 0, Lock()
        self._replies: dict[str, Row] = {}
        self._usage: Counter[str] = Counter()

    def get(self, request: str) -> Row | None:
        with self._lock:
            if request not in self._replies:
                self._catch_up()
            return self._replies.get(request)

    def put(self, reply: Row) -> None:
        """It is on disk when this returns."""
        with self._lock:
            if self._ledger:
                self._ledger.append([reply])
            else:
                self._take([reply])

    @property
    def usage(self) -> Counter[str]:
        with self._lock:
            self._catch_up()
            return self._usage.copy()

    def _catch_up(self) -> None:
        if self._ledger:
            replies, self._end = self._ledger.since(self._end)
            self._take(replies)

    def _take(self, replies: list[Row]) -> None:
        self._replies |= {reply["request"]: reply for reply in replies}
        self._usage.update(usage_of(replies))
