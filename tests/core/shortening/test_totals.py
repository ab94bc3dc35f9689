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
        ("What is the total amount excluding open?", {"sum_of_amount_where_status_is_not_open": Decimal("292.00")}),
        ("How many orders are cancelled?", {}),
        ("What is the total amount in March?", {}),
        ("How many are paid or for Ada?", {}),
        ("How many have an amount of no more than 10?", {}),
        ("Who is the first customer?", {}),
    ],
)
def test_a_question_gets_the_exact_totals_that_it_names(form, question, figures):
    found = totals_of(FORMS[form], question).figures
    assert {name: found[name] for name in found if name != "beside_the_rows"} == figures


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


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"jan": ROWS[:3], "feb": ROWS[3:]}),
        json.dumps({"orders": ROWS[:3], "customers": [{"name": f"n{n}"} for n in range(50)]}),
        FORMS["csv"] + "Total (30 orders),,,438.00",
        "a,b\n" + "x,1\n" * 9 + "... (truncated, 7000 more rows)",
        "12:00:00,000 INFO job ran\n" * 50,
    ],
)
def test_a_result_whose_table_is_in_doubt_has_no_totals(text):
    assert not totals_of(text, "How many orders are there?").figures


def test_totals_leave_out_a_row_of_totals_and_keep_what_stands_beside_the_table():
    text = json.dumps({"data": [*ROWS, {"status": "Total", "amount": "438.00"}], "has_more": True})
    assert totals_of(text, "Total amount?").figures == {"sum_of_amount": 438, "beside_the_rows": "has_more: true"}


def test_a_question_for_the_row_with_an_extreme_gets_that_row():
    assert "order_id: 1029" in totals_of(FORMS["json"], "Which order has the highest amount?").figures["rows_with_max"]
