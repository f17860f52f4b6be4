"""Train, export, load and compare, where the framework is installed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import onnx
from fastsim.blocks import ONNXFunction
from support.operators import assert_results, onnxruntime_results

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own


def torch_network(kind, nn):
    """Takes `[batch, 4, 8]` to `[batch, 2]`."""

    class Outputs(nn.Module):
        def forward(self, results):
            return results[0]

    layers = {
        "dense": [nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(), nn.Linear(16, 8), nn.SiLU()],
        "convolutional": [
            *[nn.Conv1d(4, 6, 3, padding=1, padding_mode="reflect"), nn.BatchNorm1d(6), nn.PReLU(6), nn.MaxPool1d(2)],
            *[nn.ConvTranspose1d(6, 4, 2, stride=2, groups=2), nn.Upsample(scale_factor=2), nn.AvgPool1d(2)],
        ],
        "recurrent": [
            nn.LSTM(8, 4, batch_first=True, bidirectional=True),
            Outputs(),
            nn.GRU(8, 8, batch_first=True),
            Outputs(),
        ],
        "transformer": [nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)],
    }
    return nn.Sequential(*layers[kind], nn.Flatten(), nn.Linear(32, 2))


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("kind", ["dense", "convolutional", "recurrent", "transformer"])
def test_pytorch(kind, dynamo, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    network, x = torch_network(kind, torch.nn), torch.randn(32, 4, 8)
    optimiser, losses = torch.optim.Adam(network.parameters(), 0.01), []
    for _ in range(30):
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(network(x), x[:, 0, :2].sin())
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2

    path, sample = tmp_path / "net.onnx", x[:1].numpy()
    torch.onnx.export(network.eval(), (x[:1],), path, input_names=["x"], dynamo=dynamo)
    net = ONNXFunction(path)
    assert_results(net.run({"x": sample}).values(), onnxruntime_results(onnx.load(path), {"x": sample}), 1e-5)
    slopes = torch.autograd.functional.jacobian(network.double(), x[:1].double())
    assert_allclose(net.jacobian(sample), slopes.reshape(2, -1), atol=1e-6)


@pytest.mark.parametrize(
    "module, name, options",
    [
        ("ensemble", "RandomForestRegressor", {"n_estimators": 9}),
        ("ensemble", "RandomForestClassifier", {"n_estimators": 9}),
        ("ensemble", "GradientBoostingClassifier", {"n_estimators": 9}),
        ("linear_model", "LogisticRegression", {}),
        ("linear_model", "BayesianRidge", {}),
        ("naive_bayes", "GaussianNB", {}),
        ("neighbors", "KNeighborsRegressor", {}),
        ("neural_network", "MLPClassifier", {"max_iter": 20}),
        ("svm", "SVC", {"probability": True}),
        ("svm", "SVR", {"kernel": "poly"}),
    ],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_scikit_learn(module, name, options, classes):
    skl2onnx, pipeline = pytest.importorskip("skl2onnx"), pytest.importorskip("sklearn.pipeline")
    x = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    scaler = pytest.importorskip("sklearn.preprocessing").StandardScaler()
    estimator = getattr(pytest.importorskip(f"sklearn.{module}"), name)(**options)
    trained = pipeline.make_pipeline(scaler, estimator).fit(x[:50], x[:50, :classes].argmax(axis=1))
    model = skl2onnx.to_onnx(trained, x[:1])
    want = onnxruntime_results(model, {"X": x[50:]})
    want = [[list(row.values()) for row in result] if isinstance(result, list) else result for result in want]
    assert_results(ONNXFunction(model).run({"X": x[50:]}).values(), want, 1e-5)
