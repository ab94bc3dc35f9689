import json
from decimal import Decimal

import pytest

from proxy.core.shortening.totals import totals_of

ROWS = [
    {
        "order_id": 1000 + n,
        "customer": ["Ada Lovel", "Bram Stok"][n % 2],
        "status": ["paid", "open", "paid"][n % 3],
        "amount": f"{n}.10",
    }
    for n in range(30)
]
FORMS = {
    "json": json.dumps({"orders": ROWS}),
    "envelope": json.dumps({"content": [{"type": "text", "text": json.dumps(ROWS)}]}),
    "lines": "\n".join(map(json.dumps, ROWS)),
    "csv": "\ufeff"
    + "\r\n".join(",".join(map(str, row)) for row in [ROWS[0], *(one.values() for one in ROWS)])
    + "\r\n",
    "markdown": "Orders:\n\n"
    + "\n".join(f"| {' | '.join(map(str, row))} |" for row in [ROWS[0], ["---"] * 4, *(one.values() for one in ROWS)])
    + "\n| **Total** | | | 438.00 |\n\nThat is all.",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("question", "figures"),
    [
        ("How many orders are there?", {"count_of_all_rows": 30}),
        ("How many are paid?", {"count_where_status_is_paid": 20}),
        ("How many are not paid?", {"count_where_status_is_not_paid": 10}),
        ("What is the total amount?", {"sum_of_amount": Decimal("438.00")}),
        ("What is the highest amount that is open?", {"max_of_amount_where_status_is_open": Decimal("28.10")}),
        ("What is the total amount for Ada?", {"sum_of_amount_where_customer_has_ada": Decimal("211.50")}),
        ("How many have an amount over 25?", {"count_where_amount_is_over_25": 5}),
        ("What is the sum of the order ids?", {}),
        ("What is the total amount of 1007?", {}),
        ("Who is the first customer?", {}),
    ],
)
def test_a_question_gets_the_exact_totals_that_it_names(form, question, figures):
    assert totals_of(FORMS[form], question).figures == figures


def test_money_is_summed_without_rounding_and_never_across_currencies():
    rows = ",".join(
        f'{{"amount": 12345678901234567890123456789.01, "currency": "{code}"}}' for code in ["EUR", "USD"] * 3
    )
    exact = Decimal("37037036703703703670370370367.03")
    assert totals_of(f"[{rows}]", "Total amount?").figures == {
        "sum_of_amount_in_eur": exact,
        "sum_of_amount_in_usd": exact,
    }


@pytest.mark.parametrize("odd", ["n/a", "€3", "1,5"])
def test_a_column_with_anything_but_like_amounts_has_no_sum(odd):
    assert not totals_of(json.dumps([{"price": one} for one in ["$1"] * 9 + [odd]]), "Total price?").figures
