"""`ai.onnx.ml`: preprocessing, linear models, support vector machines and trees."""

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

from fastsim import ModelError
from fastsim.blocks import ONNXFunction
from onnx import numpy_helper
from support.operators import ML, Draw, Known, case, check, each

draw = Draw(5)
X, WHOLE = draw(12, 4), draw.ints(0, 4, 5, 2)
GAPPY = np.where(draw(12, 4) > 1, np.float32("nan"), np.round(X))
TESTS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def ml(op, *inputs, **attributes):
    return case(op, *inputs, domain=ML, **attributes)


def floats(count):
    return draw(count).tolist()


def forest(votes, targets, trees=11, depth=3, tests=TESTS, weight=draw):
    """Full trees, in which node `i` has the children `2i + 1` and `2i + 2`."""
    nodes = [(tree, node, node >= 2**depth - 1) for tree in range(trees) for node in range(2 ** (depth + 1) - 1)]
    leaves = [(tree, node, target) for tree, node, leaf in nodes if leaf for target in range(targets)]
    return {
        "nodes_treeids": [tree for tree, _, _ in nodes],
        "nodes_nodeids": [node for _, node, _ in nodes],
        "nodes_modes": ["LEAF" if leaf else draw.pick(*tests) for _, _, leaf in nodes],
        "nodes_featureids": draw.ints(0, 3, len(nodes)).tolist(),
        "nodes_values": np.round(draw(len(nodes))).tolist(),
        "nodes_missing_value_tracks_true": draw.ints(0, 1, len(nodes)).tolist(),
        "nodes_truenodeids": [0 if leaf else 2 * node + 1 for _, node, leaf in nodes],
        "nodes_falsenodeids": [0 if leaf else 2 * node + 2 for _, node, leaf in nodes],
        **{f"{votes}_{name}": [leaf[at] for leaf in leaves] for at, name in enumerate(["treeids", "nodeids", "ids"])},
        f"{votes}_weights": weight(len(leaves)).tolist(),
    }


def machine(kernel, supports):
    return {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": floats(4 * supports)}


def svm_classifier(classes, calibrated):
    pairs, labels = classes * (classes - 1) // 2, list(range(3, 3 + classes))
    attributes = {"coefficients": floats(2 * classes * (classes - 1)), "rho": (draw(pairs) / 9).tolist()}
    attributes |= {"prob_a": floats(pairs), "prob_b": floats(pairs)} if calibrated else {}
    attributes |= machine("RBF", 2 * classes)
    return ml("SVMClassifier", X, outputs=2, classlabels_ints=labels, vectors_per_class=[2] * classes, **attributes)


def tree_classifier(labels, **attributes):
    return ml("TreeEnsembleClassifier", GAPPY, outputs=2, classlabels_int64s=labels, **attributes)


@each(
    [
        ml("Scaler", X, offset=floats(4), scale=floats(4)),
        ml("Scaler", WHOLE, offset=[1.0], scale=[0.5]),
        *[ml("Normalizer", abs(X), norm=norm) for norm in ("MAX", "L1", "L2")],
        ml("Binarizer", X, threshold=0.3),
        ml("Imputer", GAPPY, imputed_value_floats=floats(4), replaced_value_float=np.nan),
        ml("Imputer", WHOLE, imputed_value_int64s=[9], replaced_value_int64=2),
        ml("ArrayFeatureExtractor", X, np.array([3, 0, 0])),
        ml("ArrayFeatureExtractor", X[0], Known([[1], [2]])),
        ml("FeatureVectorizer", X, X[:, :2], inputdimensions=[3, 4]),
        ml("OneHotEncoder", WHOLE, cats_int64s=[3, 0, 1]),
        ml("LabelEncoder", WHOLE, opset=2, keys_int64s=[3, 0], values_floats=[0.5, 7.0], default_float=-2.0),
        ml("LinearRegressor", X, coefficients=floats(8), intercepts=floats(2), targets=2),
        *[
            ml("LinearClassifier", X, outputs=2, coefficients=floats(12), intercepts=floats(3), **attributes)
            for transform in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
            for attributes in [{"classlabels_ints": [5, 2, 8], "post_transform": transform}]
        ],
        *[
            ml("SVMRegressor", X, n_supports=5, coefficients=floats(5), rho=[0.2], **machine(kernel, 5))
            for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")
        ],
        ml("SVMRegressor", X, n_supports=5, coefficients=floats(5), rho=[0.0], one_class=1, **machine("RBF", 5)),
        *[svm_classifier(classes, calibrated) for classes in (2, 4) for calibrated in (False, True)],
        *[
            ml("TreeEnsembleRegressor", GAPPY, n_targets=2, aggregate_function=how, **forest("target", 2))
            for how in ("SUM", "AVERAGE", "MIN", "MAX")
        ],
        ml("TreeEnsembleRegressor", GAPPY, n_targets=1, base_values=[3.0], **forest("target", 1, trees=2, depth=0)),
        tree_classifier([4, 1, 7], post_transform="SOFTMAX", base_values=floats(3), **forest("class", 3)),
        tree_classifier([0, 1], post_transform="LOGISTIC", base_values=[0.2], **forest("class", 1)),
        tree_classifier([0, 1], **forest("class", 1, weight=lambda count: draw.between(0, 1 / 11, count))),
    ]
)
def test_against_onnxruntime(subject):
    check(subject)


def test_a_tree_may_test_for_membership():
    tensors = {
        "nodes_modes": np.uint8([6, 0]),
        "nodes_splits": np.float32([0, 0]),
        "leaf_weights": np.float32([1, 2, 3]),
    }
    tensors["membership_values"] = np.float32([-1, 1, 2, np.nan])
    links = {
        "nodes_truenodeids": [0, 1],
        "nodes_trueleafs": [1, 1],
        "nodes_falsenodeids": [1, 2],
        "nodes_falseleafs": [0, 1],
    }
    attributes = links | {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    attributes |= {"nodes_featureids": [0, 1], "leaf_targetids": [0, 1, 0], "tree_roots": [0], "n_targets": 2}
    check(ml("TreeEnsemble", GAPPY, opset=5, **attributes))


def test_a_split_sees_its_feature_in_the_declared_type():
    stump = forest("target", 1, trees=1, depth=1, tests=["BRANCH_LEQ"])
    stump |= {"nodes_values": [1.0, 0.0, 0.0], "target_weights": [10.0, 20.0]}
    net = ONNXFunction(ml("TreeEnsembleRegressor", X[:1], **stump).model())
    assert [net(np.full(4, x))[0] for x in (1 + 1e-12, 1 + 1e-6)] == [10, 20]


@pytest.mark.parametrize(
    "name, value, cause",
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_truenodeids", 99, "node 99"),
        ("nodes_featureids", 4, "feature"),
        ("target_ids", 1, "target"),
        ("nodes_modes", "BRANCH_MAYBE", "BRANCH_MAYBE"),
    ],
)
def test_a_broken_tree_is_refused(name, value, cause):
    attributes = forest("target", 1, trees=1)
    attributes[name][0] = value
    with pytest.raises(ModelError, match=cause):
        ml("TreeEnsembleRegressor", X, **attributes).run()


def test_a_classifier_with_text_labels_still_gives_its_scores():
    text = """<ir_version: 10, opset_import: ["ai.onnx.ml": 1]>
    g (float[1, 2] x) => (string[1] label, seq(map(string, float)) chances) {
        label, p = ai.onnx.ml.LinearClassifier <classlabels_strings = ["a", "b"], coefficients = [1., 0., 0., 2.]> (x)
        chances = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (p)
    }"""
    model = onnx.parser.parse_model(text)
    with pytest.raises(ModelError, match="labels are strings.*outputs="):
        ONNXFunction(model)
    assert_array_equal(ONNXFunction(model, outputs=["chances"])([3, 4]), [3, 8])
