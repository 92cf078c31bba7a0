"""Models of scikit-learn, as skl2onnx writes them by default. onnxruntime runs that file, with its maps and strings."""

from contextlib import nullcontext

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn import compose, decomposition, ensemble, impute, linear_model, neural_network, preprocessing, svm, tree
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from build_rules.base.errors import EdgeError
from build_rules.model.convert import onnx_file
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.samples.labels import read_labels
from build_rules.project.model import Preprocessing
from tests.compiler.host import Compiled, onnx_runtime
from tests.projects import Project

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]  # The models are trained briefly.

_rng = np.random.default_rng(0)
X = np.float32(np.c_[_rng.normal(size=(240, 4)), _rng.integers(0, 3, 240)])
_scores = X @ _rng.normal(size=(5, 3)) + _rng.normal(size=(240, 3))
TWO, THREE, NAMES = (
    (_scores[:, 0] > 0) * 4 + 3,
    _scores.argmax(1) * 2,
    np.array(["up", "down", "left"])[_scores.argmax(1)],
)
ONE_REAL, TWO_REALS = _scores[:, 0], _scores[:, :2]

_REALS = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
_COLUMNS = [("real", _REALS, [0, 1, 3]), ("kind", preprocessing.OneHotEncoder(), [4])]
_STEPS = compose.ColumnTransformer(_COLUMNS), decomposition.PCA(4), preprocessing.Normalizer()
MODELS = {
    "pipeline": (make_pipeline(*_STEPS, linear_model.LogisticRegression()), NAMES),
    "ridge": (make_pipeline(preprocessing.Binarizer(), linear_model.Ridge()), TWO_REALS),
    "perceptron": (neural_network.MLPClassifier((6,), max_iter=9, random_state=0), NAMES),
    "SVC": (svm.SVC(kernel="poly"), TWO),
    "SVC with probabilities": (svm.SVC(probability=True, random_state=0), THREE),
    "SVR": (svm.SVR(kernel="sigmoid"), ONE_REAL),
    "tree": (tree.DecisionTreeClassifier(random_state=0), NAMES),
    "forest of two classes": (ensemble.RandomForestClassifier(4, random_state=0), TWO),  # Four votes are often tied.
    "forest": (ensemble.ExtraTreesClassifier(4, random_state=0), THREE),
    "forest of reals": (ensemble.RandomForestRegressor(4, random_state=0), TWO_REALS),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=4, random_state=0), TWO),
    "histogram boosting": (ensemble.HistGradientBoostingClassifier(max_iter=4), THREE),
    "histogram boosting of reals": (ensemble.HistGradientBoostingRegressor(max_iter=4), ONE_REAL),
}
TAKE_NAN = ("pipeline", "tree", "forest", "histogram boosting", "histogram boosting of reals")


@pytest.fixture(autouse=True)
def _flags_as_integers(monkeypatch):
    """skl2onnx 1.20 lists bools among the integers of a histogram's tree, which protobuf 7 refuses."""
    make = onnx.helper.make_attribute

    def make_attribute(key, value, *more, **named):
        return make(key, list(map(int, value)) if key == "nodes_missing_value_tracks_true" else value, *more, **named)

    monkeypatch.setattr(onnx.helper, "make_attribute", make_attribute)


def exported(name, path):
    estimator, y = MODELS[name]
    onnx.save(to_onnx(estimator.fit(X[:120], y[:120]), X[:1]), path)
    return estimator


def as_tensors(estimator, outputs):
    """A map becomes a row in the order of the classes, and a name becomes its index."""
    for output in outputs:
        if isinstance(output, list):
            yield np.float32([[row[name] for name in estimator.classes_] for row in output])
        else:
            yield np.searchsorted(estimator.classes_, output) if output.dtype == object else output


@pytest.mark.parametrize("name", MODELS)
def test_the_labels_equal_onnxruntimes_and_the_scores_are_close(name, tmp_path):
    estimator = exported(name, tmp_path / "source.onnx")
    onnx_file.prepare(tmp_path / "source.onnx", tmp_path / "m.onnx", {}, "m.toml")
    model, reference = Compiled(tmp_path / "m.onnx", tmp_path), onnx_runtime(tmp_path / "source.onnx")
    rows = X[120:, None].copy()
    if name in TAKE_NAN:
        rows[::7, :, 1] = np.nan
    for row in rows:
        for ours, theirs in zip(model(row), as_tensors(estimator, reference(row)), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


def test_the_labels_file_names_the_scores_and_not_the_one_label(tmp_path):
    exported("tree", tmp_path / "source.onnx")
    onnx_file.prepare(tmp_path / "source.onnx", tmp_path / "m.onnx", {}, "m.toml")
    (tmp_path / "labels.txt").write_text("down\nleft\nup\n")
    outputs = onnx_file.signature(tmp_path / "m.onnx").outputs
    assert read_labels(tmp_path / "labels.txt", outputs) == ("down", "left", "up")


@pytest.mark.parametrize("name", ["tree", "perceptron", "pipeline"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_labels_file_is_refused_unless_the_classes_are_its_line_numbers(name, first, tmp_path):
    """With the classes 1, 2 and 3, each answer would get the name of the next class."""
    estimator = clone(MODELS[name][0]).fit(X, _scores.argmax(1) + first)
    onnx.save(to_onnx(estimator, X[:1]), tmp_path / "source.onnx")
    onnx_file.prepare(tmp_path / "source.onnx", model := tmp_path / "m.onnx", {}, "m.toml")
    (labels := tmp_path / "labels.txt").write_text("down\nleft\nup\n")
    ReferenceModel(model, model, Preprocessing({}, "m.toml"), None)
    with pytest.raises(EdgeError, match="classes are 1, 2, 3, and") if first else nullcontext():
        ReferenceModel(model, model, Preprocessing({}, "m.toml"), labels)


def test_a_forest_is_verified_and_run_on_both_kinds_of_esp32(tmp_path):
    project = Project(tmp_path / "project")
    project.write("models/m.toml", 'source = "forest.onnx"\n[data]\ntest = "../x.npz"')
    estimator = exported("forest", project / "models/forest.onnx")
    np.savez(project / "x.npz", input_0=X[120:140], y=THREE[120:140])
    for board in ("esp32", "esp32c3"):
        project.write(f"targets/{board}.toml", f'board = "{board}"\nmodels = ["m"]')
        project.doit(f"verify:{board}", f"infer:{board}", "--input", "x.npz", "--output", "y.npz")
        with np.load(project / "y.npz") as outputs:
            np.testing.assert_array_equal(outputs["output_0"], estimator.predict(X[120:140]), strict=True)
            np.testing.assert_allclose(outputs["output_1"], estimator.predict_proba(X[120:140]), atol=1e-6)
        figures = project.json(f"build/{board}/verify.json")["models"]["m"]
        assert (figures["top1_agreement"], figures["accuracy"]) == (1, estimator.score(X[120:140], THREE[120:140]))
