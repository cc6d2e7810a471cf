"""Evidence that lies outside the ID: time stamps and ledger proofs."""

from collections.abc import Mapping
from dataclasses import dataclass

from evalreceipts.receipts.archive import Member
from evalreceipts.receipts.envelope import Signed
from evalreceipts.verify.checks import Check, failed, not_checked
from evalreceipts.verify.header import stamp_names


@dataclass(frozen=True)
class StampPolicy:
    """Whose time stamps and ledgers the caller believes."""


def check_stamps(members: Mapping[str, Member], receipt_id: str, signed: Signed, policy: StampPolicy) -> list[Check]:
    claim = f"no time stamp; {signed.signed_at:.40} is the signer's own claim"
    time = (
        failed("time", "it carries a stamp that cannot be read") if stamp_names(members) else not_checked("time", claim)
    )
    return [time, not_checked("ledger", "it carries no proof of an entry in a ledger")]
