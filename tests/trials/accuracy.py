"""The classifier on results that it was never tuned on. Fixing it for these would make the figure worthless."""

from collections import Counter

from tests.core.results.test_outcomes import outcome
from tests.rig import cases

if __name__ == "__main__":
    read = Counter(
        (one["set"], one["outcome"], outcome(one["content"], one["tool"])) for one in cases("unseen_outcomes")
    )
    for (wording, label, got), count in sorted(read.items()):
        print(f"{wording:7} {label:14} read as {got:14} {count}")
