"""The scikit-learn estimator checks that are expected to fail by design."""


def get_expected_failures(estimator):
    return {
        "check_sample_weight_equivalence_on_dense_data": (
            "sample_weight is a sampling weight; the equivalence with repeats holds for `counts`"
        )
    }
