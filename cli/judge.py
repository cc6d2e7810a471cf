"""`receipts judge`: the studies that examine a judge."""

import click

from evalreceipts.cli import options
from evalreceipts.cli.main import LazyGroup

SECTIONS = {
    "Commands": {
        "exam": ("judge_exam:exam", "Set judges a qualification exam with locked labels."),
        "reconcile": ("judge_exam:reconcile", "Check tokens and costs against a provider's export."),
        "panel": ("judge_panel:panel", "Have qualified judges compare two contestants."),
        "reveal": ("judge_panel:reveal", "Open a panel's seed, so that its order can be checked."),
        "audit": ("judge_audit:audit", "Change one condition at a time, and count the flips."),
        "blind": ("judge_blind:blind", "Export answers for marking, with nothing to say whose they are."),
        "unblind": ("judge_blind:unblind", "Turn the returned marks into a rescore."),
        "agree": ("judge_agree:agree", "Measure how far judges agree."),
    }
}


@click.group(cls=LazyGroup, sections=SECTIONS, epilog=options.examples("receipts judge agree marks.csv"))
def judge() -> None:
    """Examine the judges. A rescore is only as good as its judge."""
