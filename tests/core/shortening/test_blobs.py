import base64
import random

import pytest

from proxy.core.shortening.truncate import without_blobs

DATA = random.Random(1).randbytes(1500)
PLAIN, IN_LINES = base64.b64encode(DATA).decode(), base64.encodebytes(DATA).decode().strip()
DIGEST = DATA[:32].hex()


@pytest.mark.parametrize("blob", [PLAIN, IN_LINES, IN_LINES.replace("\n", "\\n")])
@pytest.mark.parametrize("before", ["", "Größe 😀 \ud800 ", f"{DIGEST} "])
def test_base64_gives_way_to_a_marker_and_all_around_it_stays(before, blob):
    marker = f"[…{len(blob)} characters cut, of base64…]"
    assert without_blobs(f'{before}{blob}", "{blob}') == f'{before}{marker}", "{marker}'


@pytest.mark.parametrize("text", ["-" * 5000, DATA.hex(), f"{DIGEST} " * 50, f"{PLAIN[:900]} {PLAIN[900:1800]}"])
def test_other_long_runs_stay(text):
    assert without_blobs(text) == text
