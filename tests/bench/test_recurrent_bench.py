"""Both sides of the recurrent benchmark compute the same layers."""

from bench import recurrent


def test_each_layer_agrees_with_ggmls_nodes():
    rows = list(recurrent.measure_rows(tokens=20, threads=1, rounds=1))
    assert len(rows) == 3 and all(float(row[5]) < 1e-5 for row in rows)
