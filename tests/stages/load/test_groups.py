"""Detection of dependent rows, and of columns that identify people or entities."""

import uuid

import duckdb
import numpy as np
import pandas as pd
import pytest
from partitions import split_frame, to_dask_frame

from rulemill.model import RulemillError
from rulemill.pipeline import run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run_steps(frame, *steps, scheduler=None, **options):
    recipe = {"steps": [{"stage": "load", "target": "y"} | options, *steps]}
    return run(recipe, data=frame, scheduler=scheduler)[steps[-1]["stage"] if steps else "load"]


def get_group_summary(table):
    note = table.notes["data"].get("group")
    return note and (note["column"], note["groups"])


def list_excluded_columns(frame, **options):
    return list(run_steps(frame, **options).notes["data"]["left_out"])


def make_noise(rng, row_count, columns="abcd"):
    frame = pd.DataFrame({name: rng.random(row_count).round(3) for name in columns})
    return frame.assign(y=rng.choice(["p", "q"], row_count))


def repeat_rows(frame, repeat_counts):
    return frame.loc[frame.index.repeat(repeat_counts)].reset_index(drop=True)


def make_customers(
    rng, name="customer_id", id_format="{}", customer_count=200, rows_per_customer=10
):
    """Return rows with a random label and an age per customer, and a spend per row."""
    frame = make_noise(rng, customer_count, "")
    frame["age"] = rng.integers(18, 80, customer_count)
    frame[name] = [
        id_format(i) if callable(id_format) else id_format.format(i)
        for i in range(1000, 1000 + customer_count)
    ]
    return repeat_rows(frame, rows_per_customer).assign(
        spend=rng.random(customer_count * rows_per_customer)
    )


def format_card_number(index):
    digits = f"40000000000{index}"
    total = sum(sum(divmod(int(d) * (2 - i % 2), 10)) for i, d in enumerate(digits))
    return digits + str(-total % 10)


class TestNamedGroup:
    def test_group_is_not_predictor_and_its_rows_have_equal_hashes(self, rng):
        frame = make_customers(rng, "who")
        table = run_steps(frame, group="who")
        assert [column.name for column in table.columns] == ["age", "spend"]
        assert get_group_summary(table) == ("who", 200)
        assert table.design_effect == 10
        assert (pd.factorize(table.gather_rows().group)[0] == pd.factorize(frame["who"])[0]).all()

    @pytest.mark.parametrize("blank", [None, "", "NA", "?"])
    def test_rows_with_missing_group_are_singletons_in_any_order(self, rng, blank):
        frame = make_customers(rng, "who", "c{}").drop(columns="spend")
        frame.loc[:499, "who"] = blank
        table = run_steps(frame, group="who")
        assert get_group_summary(table) == ("who", 650)
        shuffled = run_steps(frame.sample(frac=1, random_state=0), group="who")
        assert sorted(table.gather_rows().group) == sorted(shuffled.gather_rows().group)

    @pytest.mark.parametrize(
        ("name", "message"), [("y", "names the target"), ("whom", "no column"), ("k", "one value")]
    )
    def test_invalid_group_is_rejected(self, rng, name, message):
        with pytest.raises(RulemillError, match=message):
            run_steps(make_noise(rng, 50).assign(k="x"), group=name)

    def test_false_disables_group_inference(self, rng):
        for frame in (make_customers(rng), repeat_rows(make_noise(rng, 200), 5)):
            table = run_steps(frame, group=False)
            assert (table.gather_rows().group, table.design_effect) == (None, 1)

    def test_false_is_parsed_from_text(self, rng, cli, tmp_path):
        make_customers(rng, customer_count=30).to_csv(tmp_path / "t.csv", index=False)
        learn_result = cli("learn", "t.csv", "--target", "y", "--set", "load.group=false")
        assert "group: false" in (tmp_path / "out/t/recipe.yaml").read_text()
        for result in (learn_result, cli("run", "out/t/recipe.yaml")):
            assert result.returncode == 0, result.stderr
            assert "taken as the `group`" not in result.stderr

    def test_group_column_is_optional_in_test_file(self, rng, tmp_path):
        frame = make_customers(rng, "who")
        frame.drop(columns="who").to_csv(tmp_path / "test.csv", index=False)
        steps = [{"stage": "split-criterion", "max_depth": 1}, {"stage": "leaf-probability"}]
        evaluate = {"stage": "evaluate", "test": str(tmp_path / "test.csv")}
        assert "evaluation" in run_steps(frame, *steps, evaluate, group="who").notes


class TestDesignEffect:
    def test_independent_labels_give_design_effect_near_one(self, rng):
        frame = make_customers(rng).assign(y=rng.choice(["p", "q"], 2000))
        assert 1 <= run_steps(frame).design_effect < 1.3

    def test_design_effect_is_recomputed_for_row_subset(self, rng):
        table = run_steps(make_customers(rng))
        halved = table.blocks.map_partitions(lambda block: block[block.origin % 2 == 0])
        assert table.replace_blocks(halved).design_effect == 5

    @pytest.mark.parametrize("policy", ["substitute", "majority", "drop"])
    def test_substitution_and_expansion_preserve_design_effect(self, rng, policy):
        steps = {"stage": "consistency-substitute", "policy": policy}, {"stage": "lcm-expand"}
        assert run_steps(repeat_rows(make_noise(rng, 200), 5), *steps).design_effect == 5

    def test_count_column_multiplies_group_size(self, rng):
        frame = make_customers(rng, rows_per_customer=2).assign(n=3)
        assert run_steps(frame, count="n").design_effect == 6

    def test_cluster_result_equals_local_result(self, rng, address):
        with_missing = make_customers(rng, customer_count=60)
        with_missing.loc[::7, "customer_id"] = None
        for frame in (with_missing, repeat_rows(make_noise(rng, 200), 3)):
            frame = frame.sample(frac=1, random_state=0)
            local = run_steps(frame)
            distributed = run_steps(to_dask_frame(split_frame(frame)), scheduler=address)
            assert local.design_effect > 2
            assert local.notes["data"]["group"] == distributed.notes["data"]["group"]


class TestDuplicates:
    def test_rows_repeated_five_times_are_grouped(self, rng, caplog):
        table = run_steps(repeat_rows(make_noise(rng, 200), 5))
        assert (get_group_summary(table), table.design_effect) == ((None, 200), 5)
        assert "800 rows were taken as copies" in caplog.text

    def test_duplicates_with_distinct_row_ids_are_grouped(self, rng):
        frame = make_noise(rng, 1000)
        frame = pd.concat([frame, frame[:100]]).assign(id=range(1100))
        assert get_group_summary(run_steps(frame)) == (None, 1000)

    def test_oversampled_class_is_grouped(self, rng):
        frame = make_noise(rng, 1000).assign(y=["p"] * 30 + ["q"] * 970)
        table = run_steps(repeat_rows(frame, [30] * 30 + [2] * 40 + [1] * 930))
        assert get_group_summary(table) == (None, 1000)
        assert table.design_effect > 10

    def test_duplicates_across_many_category_columns_are_grouped(self, rng):
        frame = pd.DataFrame(rng.choice(list("abcd"), (300, 12))).rename(columns=str)
        assert get_group_summary(
            run_steps(repeat_rows(frame.assign(y=rng.choice(["p", "q"], 300)), 3))
        ) == (None, 300)

    def test_uniform_repeats_are_grouped_but_near_duplicates_are_not(self, rng):
        frame = pd.DataFrame(rng.random((300, 20)) < 0.25).rename(columns=str)
        frame = pd.concat([frame, frame.assign(**{"0": ~frame["0"]})]).reset_index(drop=True)
        frame["y"] = rng.choice(["p", "q"], 600)
        assert get_group_summary(run_steps(frame)) is None
        assert run_steps(repeat_rows(frame, 3)).design_effect == pytest.approx(3, abs=0.2)

    def test_large_table_concatenated_with_itself_is_grouped(self, rng):
        frame = make_noise(rng, 120_000)
        table = run_steps(pd.concat([frame, frame]))
        assert (get_group_summary(table), table.design_effect) == ((None, 120_000), 2)

    @pytest.mark.parametrize("coded", [False, True])
    def test_equal_rows_of_few_category_columns_are_independent(self, rng, coded):
        frame = pd.DataFrame({name: rng.choice(list("abcdefgh"), 3000) for name in "uvw"})
        target = np.where(frame["u"] < frame["v"], "p", "q")
        frame = pd.get_dummies(frame, dtype=int) if coded else frame.assign(t=frame["u"] + "!")
        assert get_group_summary(run_steps(frame.assign(y=target))) is None

    def test_all_zero_rows_are_independent(self, rng):
        frame = make_noise(rng, 2000)
        frame.loc[:200, list("abcd")] = 0
        assert get_group_summary(run_steps(frame)) is None
        # They stay independent when the table also has true duplicates.
        assert get_group_summary(run_steps(pd.concat([frame, frame[1000:]]))) == (None, 2000)

    def test_counted_rows_are_independent(self, rng):
        assert (
            get_group_summary(run_steps(make_noise(rng, 200).assign(n=5, id=range(200)), count="n"))
            is None
        )


class TestIdentifiers:
    @pytest.mark.parametrize(
        ("name", "form"),
        [
            ("customer_id", int),
            ("PatientNo", int),
            ("patient", int),
            ("Subject", int),
            ("Subject", "s{}"),
            ("id_cliente", int),
            ("member", "m{}"),
            ("cardholder", "M-{}"),
            ("k", "p{}@example.org"),
            ("k", "+44 20 7946 {}"),
            ("k", "(555) 010-{}"),
            ("k", "4000 0000 0000 {}"),
            ("k", "DE89370400440532{}00"),
            ("k", "+44207946{}"),
            ("k", format_card_number),
            ("k", lambda i: str(uuid.uuid5(uuid.NAMESPACE_OID, str(i)))),
        ],
    )
    def test_repeated_identifier_becomes_group(self, rng, caplog, name, form):
        frame = make_customers(rng, name, form)
        table = run_steps(frame)
        assert list(table.notes["data"]["left_out"]) == [name]
        assert (get_group_summary(table), table.design_effect) == ((name, 200), 10)
        assert not any(str(value) in caplog.text for value in frame[name])

    @pytest.mark.parametrize("form", ["Ann {}son", "0{}"])
    def test_high_cardinality_key_with_few_rows_per_value_becomes_group(self, rng, form):
        assert get_group_summary(
            run_steps(make_customers(rng, "k", form, rows_per_customer=3).drop(columns="age"))
        ) == ("k", 200)

    @pytest.mark.parametrize(
        ("name", "form", "rows"),
        [("sensor_id", int, 10), ("k", "M-{}", 10), ("k", "0{}", 6), ("pat", int, 12)],
    )
    def test_ambiguous_key_stays_a_predictor(self, rng, name, form, rows):
        """A shop that determines its floor area has the same statistics."""
        table = run_steps(make_customers(rng, name, form, rows_per_customer=rows))
        assert (table.notes["data"]["left_out"], get_group_summary(table)) == ({}, None)

    def test_ignored_identifier_still_becomes_group(self, rng):
        table = run_steps(make_customers(rng), columns={"customer_id": "ignore"})
        assert get_group_summary(table) == ("customer_id", 200)

    def test_coarsest_identifier_becomes_group(self, rng):
        frame = make_customers(rng, "household_id").assign(person_id=np.arange(2000) // 2)
        assert get_group_summary(run_steps(frame.iloc[:, ::-1])) == ("household_id", 200)

    def test_placeholder_identifier_does_not_form_group(self, rng):
        frame = make_customers(rng)
        frame.loc[:999, "customer_id"] = "guest"
        assert get_group_summary(run_steps(frame)) == ("customer_id", 1100)

    def test_large_two_wave_panel_is_grouped(self, rng):
        frame = make_noise(rng, 240_000).assign(id=np.arange(240_000) % 120_000)
        assert get_group_summary(run_steps(frame)) == ("id", 120_000)

    @pytest.mark.parametrize(
        ("name", "values", "classes", "rows"),
        [("town", 200, 2, 10), ("store_id", 200, 2, 10), ("sku", 500, 500, 3)],
    )
    def test_lookup_key_stays_a_predictor(self, rng, name, values, classes, rows):
        frame = pd.DataFrame({name: [f"v{i}" for i in range(values)]})
        frame = repeat_rows(frame.assign(y=[f"c{i % classes}" for i in range(values)]), rows)
        for variant in (frame, frame.assign(x=rng.random(len(frame)))):
            table = run_steps(variant)
            assert (table.notes["data"]["left_out"], get_group_summary(table)) == ({}, None)

    def test_lookup_key_with_dependent_column_stays_a_predictor(self, rng):
        table = run_steps(make_customers(rng, "town", "{}-on-Sea").drop(columns="spend"))
        assert (table.notes["data"]["left_out"], get_group_summary(table)) == ({}, None)

    def test_predictors_with_identifier_like_names_are_not_excluded(self, rng):
        row_count = 1000
        frame = make_noise(rng, row_count).assign(
            city=[f"c{i}" for i in rng.zipf(1.3, row_count)],
            subject=rng.choice([f"Topic {letter}" for letter in "abcdefghijkl"], row_count),
            email=rng.choice(["yes", "no"], row_count),
            user=rng.integers(0, 100, row_count),
            account=rng.integers(0, 500, row_count),
            order_number=rng.integers(1, 30, row_count),
            admission_type_id=rng.integers(1, 25, row_count),
            seen=rng.integers(1_600_000_000, 1_700_000_000, row_count),
        )
        assert list_excluded_columns(frame) == []

    def test_repeated_values_scattered_over_large_table_are_not_identifiers(self, rng):
        frame = make_noise(rng, 600_000, "a")
        frame["k"] = pd.Series(rng.integers(0, 60_000, len(frame))).map("{}-on-Sea".format)
        assert list_excluded_columns(frame) == []


class TestRowNumbers:
    @pytest.mark.parametrize("name", ["rank", "queue", "position"])
    def test_shuffled_rank_is_predictor(self, rng, name):
        assert (
            list_excluded_columns(make_noise(rng, 100).assign(**{name: rng.permutation(100) + 1}))
            == []
        )

    def test_sorted_rank_is_predictor(self, rng):
        assert list_excluded_columns(make_noise(rng, 100).assign(class_rank=range(1, 101))) == []

    def test_row_numbers_are_excluded_in_any_sort_order(self, rng):
        frame = make_noise(rng, 100).assign(entry=range(1, 101))
        for variant in (frame, frame[::-1], frame.sort_values("y", kind="stable")):
            assert list_excluded_columns(variant) == ["entry"]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("slips", "noticed"), [(0, True), (1, True), (5, True), (60, False)])
def test_leak_is_reported_despite_few_exceptions(rng, caplog, classes, slips, noticed):
    label = rng.integers(0, classes, 600)
    frame = pd.DataFrame(
        {
            "refund": label * (10 + rng.random(600)),
            "closed": np.where(label == 0, np.nan, label + rng.random(600)),
            "status": np.array(list("uvw"))[label],
        }
    )
    label[:slips] = (label[:slips] + 1) % classes
    run_steps(frame.assign(y=label))
    assert [f'"{name}" alone gives away' in caplog.text for name in frame] == [noticed] * 3


@pytest.mark.parametrize("options", [{}, {"group": "customer_id"}])
@pytest.mark.parametrize("key_type", ["DECIMAL(20, 0)", "DECIMAL(24, 2)", "HUGEINT", "VARCHAR"])
def test_twenty_digit_keys_stay_distinct_groups(tmp_path, key_type, options):
    key = f"(10000000000000000000 + i // 4)::{key_type}"
    label = "CASE WHEN i = 0 THEN NULL WHEN i // 4 % 3 = 0 THEN 'a' ELSE 'b' END"
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        columns = f"{key} AS customer_id, i % 7 AS x, {label} AS y"
        database.execute(f"CREATE TABLE t AS SELECT {columns} FROM range(400) r(i)")
    load = {"stage": "load", "path": str(tmp_path / "a.duckdb"), "target": "y", **options}
    group = run({"steps": [load]})["load"].notes["data"]["group"]
    assert (group["column"], group["groups"]) == ("customer_id", 100)
