"""Stop before a ceiling is crossed. Each call first holds its estimate, so calls in flight count."""

import threading
from collections import Counter
from collections.abc import Mapping
from decimal import ROUND_UP, Context, Decimal
from typing import NamedTuple

import msgspec

from evalreceipts.receipts.decimals import money_text
from evalreceipts.receipts.errors import Stopped
from evalreceipts.receipts.journal import Journal
from evalreceipts.replay.models.estimates import CONTINGENCY

WHOLE = "the budget"
_UPWARDS = Context(prec=6, rounding=ROUND_UP)


class OverBudget(Stopped):
    """The next call would not fit under the ceiling named `account`."""

    def __init__(self, message: str, account: str) -> None:
        super().__init__(message)
        self.account = account


class Hold(NamedTuple):
    model: str
    estimate: Decimal
    amount: Decimal
    accounts: tuple[str, ...]


class _Books(msgspec.Struct):
    # Held amounts are in it, so that a call that was in flight at a kill -9 counts as paid for.
    committed: dict[str, Decimal] = {}
    # For each model that has answered: the most that a call has cost, as a multiple of its estimate, and at least 1.
    overruns: dict[str, Decimal] = {}


class Budget:
    """The books of one piece of work, kept in its journal. Threads may share it."""

    def __init__(self, ceiling: Decimal | None, journal: Journal | None) -> None:
        self._ceiling = ceiling
        self._journal = journal
        saved = journal.execute("SELECT value FROM facts WHERE name='spending'") if journal else []
        self._books = msgspec.json.decode(saved[0][0], type=_Books) if saved else _Books()
        self._flying: Counter[str] = Counter()
        self._changed, self._saving = threading.Condition(), threading.Lock()

    @property
    def spent(self) -> Decimal:
        return self._books.committed.get(WHOLE, Decimal(0))

    def needed(self, model: str, estimate: Decimal) -> Decimal:
        return _UPWARDS.plus(estimate * self._books.overruns.get(model, 1) * CONTINGENCY)

    def hold(self, model: str, estimate: Decimal, shares: Mapping[str, Decimal]) -> Hold:
        """Waits while calls in flight may yet leave room. `shares` are further ceilings, by name."""
        ceilings = dict(shares) if self._ceiling is None else {**shares, WHOLE: self._ceiling}
        committed = self._books.committed
        with self._changed:
            while True:
                amount = self.needed(model, estimate)
                full = [name for name, most in ceilings.items() if amount and committed.get(name, 0) + amount > most]
                # Until one reply has shown how good the estimates are, calls go one at a time.
                untried = bool(ceilings and amount) and model not in self._books.overruns and self._flying[model]
                if not full and not untried:
                    break
                if full and not self._flying[full[0]]:
                    raise over_budget(full[0], ceilings[full[0]], committed.get(full[0], Decimal(0)), amount)
                self._changed.wait()
            hold = Hold(model, estimate, amount, (WHOLE, *shares))
            self._post(hold, amount, flying=1)
        if ceilings:
            self.save()
        return hold

    def settle(self, hold: Hold, cost: Decimal | None, *, answered: bool) -> None:
        """A call whose cost is unknown counts as all that it held."""
        with self._changed:
            self._post(hold, Decimal(0) if cost is None else cost - hold.amount, flying=-1)
            overrun = _UPWARDS.divide(cost, hold.estimate) if cost and hold.estimate else 0
            if news := answered and max(overrun, 1) > self._books.overruns.get(hold.model, 0):
                self._books.overruns[hold.model] = Decimal(max(overrun, 1))
            self._changed.notify_all()
        if news or self._ceiling is not None or len(hold.accounts) > 1:
            self.save()

    def count_at_least(self, spent: Decimal) -> None:
        """With no ceiling the books are seldom saved, so after a kill -9 the kept replies may know better."""
        self._books.committed[WHOLE] = max(self.spent, spent)

    def save(self) -> None:
        if self._journal is not None:
            with self._saving:
                with self._changed:
                    books = msgspec.json.encode(self._books)
                self._journal.execute("INSERT OR REPLACE INTO facts VALUES ('spending', ?)", (books,))

    def close(self, account: str) -> None:
        """Forget a share that no further call will count against, so that the books stay small."""
        with self._changed:
            self._books.committed.pop(account, None)
            self._flying.pop(account, None)

    def has_answered(self, model: str) -> bool:
        return model in self._books.overruns

    def _post(self, hold: Hold, amount: Decimal, *, flying: int) -> None:
        self._flying[hold.model] += flying
        for account in hold.accounts:
            self._flying[account] += flying
            self._books.committed[account] = self._books.committed.get(account, 0) + amount


def over_budget(account: str, ceiling: Decimal, spent: Decimal, needed: Decimal) -> OverBudget:
    advice = "; run the same command with a higher budget to go on" if account == WHOLE else ""
    return OverBudget(
        f"stopped before {account} of ${money_text(ceiling)} would be crossed: ${money_text(spent)} is spent, "
        f"and the next call could cost ${money_text(needed)}{advice}",
        account,
    )
