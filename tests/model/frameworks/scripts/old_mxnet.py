"""Writes a symbol as MXNet did in 2016, with a head for each kind of layer that the networks of that time have."""

import json

import mxnet as mx
import numpy as np

S = mx.sym
data = S.var("data")
image = S.Convolution((data - 0.5) * 2, kernel=(3, 3), num_filter=6, name="conv")  # [1, 6, 8, 6]
prelu = S.LeakyReLU(image, act_type="prelu", name="prelu")  # The width equals the number of channels.
dense = S.FullyConnected(prelu, num_hidden=5, name="dense")
left, right = S.SliceChannel(image, num_outputs=2)
full = {"kernel": (3, 3), "stride": (2, 2), "pooling_convention": "full"}
heads = [
    S.LinearRegressionOutput(dense, S.var("target")),  # This is computed after the next head.
    prelu,
    S.SoftmaxOutput(S.LeakyReLU(dense, act_type="prelu"), name="prob"),
    S.LogisticRegressionOutput(dense),
    S.MAERegressionOutput(dense),
    S.SVMOutput(dense),
    S.MakeLoss(S.BlockGrad(S.identity(S.Dropout(dense)))),
    S.SoftmaxOutput(image, multi_output=True),
    S.SoftmaxOutput(image, preserve_shape=True),
    S.SoftmaxOutput(image),
    *(S.SoftmaxActivation(image, mode=mode) for mode in ("channel", "instance")),
    S.BatchNorm(image),
    S.BatchNorm(image, fix_gamma=False, eps=2e-5),
    S.BatchNorm(dense, fix_gamma=1),
    *(S.L2Normalization(image, mode=mode) for mode in ("instance", "channel", "spatial")),
    *(S.Pooling(image, pool_type=kind, **full) for kind in ("max", "avg")),
    S.Pooling(image, pool_type="avg", kernel=(3, 3), pad=(1, 1)),
    S.Pooling(image, pool_type="sum", kernel=(2, 3)),
    S.Pooling(image, pool_type="avg", kernel=(7, 7), global_pool=1),
    S.Pooling_v1(S.Convolution_v1(image, kernel=(1, 1), num_filter=2), pool_type="max", kernel=(2, 2)),
    S.Convolution(image, kernel=(3, 3), num_filter=6, num_group=6, no_bias=1),
    S.Crop(image, h_w=(3, 4), center_crop=True),
    S.Crop(S.Deconvolution(image, kernel=(4, 4), stride=(2, 2), num_filter=2), data, offset=(1, 2)),
    S.UpSampling(image, scale=2, sample_type="nearest"),
    S.UpSampling(image, S.var("up_weight"), scale=2, sample_type="bilinear", num_filter=6, num_args=2),
    S.LRN(image, nsize=3, alpha=0.5),
    S.LeakyReLU(image, act_type="rrelu")[0],
    S.Concat(S.maximum(left, right), S.ElementWiseSum(left, right, left)),
    S.mean(S.Reshape(image, shape=(0, -4, 2, -1, -3)), axis=2),
]
symbol = S.Group(heads)
arguments, _, states = symbol.infer_shape(data=(1, 3, 10, 8))
rng, parameters = np.random.default_rng(0), {}
for name, shape in zip(symbol.list_arguments(), arguments, strict=True):
    if name not in ("data", "target") and not name.endswith("label"):
        parameters[f"arg:{name}"] = mx.nd.array(rng.normal(0, 0.2, shape))
for name, shape in zip(symbol.list_auxiliary_states(), states, strict=True):
    parameters[f"aux:{name}"] = mx.nd.array(rng.uniform(0.5, 2, shape))
mx.nd.save("old-0000.params", parameters)

# Before version 0.9, settings were under "param", and a batch norm's statistics were not among its inputs.
graph = json.loads(symbol.tojson())
kept = [at for at, node in enumerate(graph["nodes"]) if node["name"] not in symbol.list_auxiliary_states()]


def entries(modern):
    return [[kept.index(position), output] for position, output, _ in modern if position in kept]


nodes = [
    {"op": node["op"], "name": node["name"], "param": {}, "inputs": entries(node["inputs"]), "backward_source_id": -1}
    | ({"attr": {"lr_mult": "0.5"}} if node["op"] == "null" else {"param": node.get("attrs", {})})
    for node in (graph["nodes"][at] for at in kept)
]
variables = [at for at, node in enumerate(nodes) if node["op"] == "null"]
with open("old-symbol.json", "w") as file:
    json.dump({"nodes": nodes, "arg_nodes": variables, "heads": entries(graph["heads"])}, file)

S.GridGenerator(S.FullyConnected(data, num_hidden=6, name="dense"), "affine", (2, 2), name="grid").save(
    "odd-symbol.json"
)
mx.nd.save("odd-0000.params", {"arg:dense_weight": mx.nd.ones((6, 240)), "arg:dense_bias": mx.nd.ones(6)})
