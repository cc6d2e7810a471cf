"""Each sort of study checks itself. Its code is imported only when a receipt names it."""

from collections.abc import Sequence

import msgspec

from evalreceipts.receipts.work import Work
from evalreceipts.verify.checks import Check, not_checked
from evalreceipts.verify.verified import Verified


def check_studies(receipt: Verified, given: Sequence[Verified], work: Work) -> list[Check]:
    """`given` are the other receipts that the user named. A rescore can hold a study in each of its rounds."""
    if receipt.manifest.kind == "study":
        return _study(receipt, given, work)
    return _unblindings(receipt, given, work) if receipt.manifest.kind == "rescore" else []


def _study(study: Verified, given: Sequence[Verified], work: Work) -> list[Check]:
    sort = study.manifest.terms.get("study")
    if sort == "agreement":
        from evalreceipts.replay.study.agreement_receipt import check_agreement

        return check_agreement(study, _among(given, study.manifest.parent("cites")), work=work)
    return [not_checked("study", f"nothing can be derived from a study of the sort {sort!r:.60}")]


def _unblindings(rescore: Verified, given: Sequence[Verified], work: Work) -> list[Check]:
    terms = {
        ancestor.manifest.round: ancestor.manifest.terms
        for ancestor in rescore.lineage.values()
        if ancestor.manifest.terms.get("study") == "unblinding"
    }
    if not terms:
        return []
    from evalreceipts.replay.study.blinding_checks import check_unblinding, unblinded_rounds

    return [
        msgspec.structs.replace(check, name=f"{check.name}/{round}")
        for round in sorted(unblinded_rounds(rescore))
        for check in check_unblinding(rescore, _among(given, terms[round].get("blinding")), round=round, work=work)
    ]


def _among(given: Sequence[Verified], id: object) -> Verified | None:
    return next((other for other in given if other.id == id), None)
