"""The qualification exam: pairwise cases with locked labels, and thresholds that are fixed beforehand."""
