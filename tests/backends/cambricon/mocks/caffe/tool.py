"""A strict mock of Cambricon Caffe's two tools. The network that it "compiles" gives the mean of each channel."""

import argparse
import configparser
import json
import os
import sys
from pathlib import Path

import numpy as np
import offline_model
from PIL import Image


def generate_quantized_pt(flag, file):
    assert flag == "-ini_file"
    settings = configparser.ConfigParser()
    settings.read(file)
    assert Path(settings["model"]["original_models_path"]).is_file()
    assert Path(settings["weights"]["original_weights_path"]).is_file()
    assert settings["config"]["use_firstconv"] == "0"
    names = [line.split()[0] for line in Path(settings["data"]["images_list_path"]).read_text().splitlines()]
    assert len(names) == int(settings["data"]["used_images_num"])
    steps = {key: np.array(value.split(","), float) for key, value in settings["preprocess"].items()}
    blue_first = np.stack([np.atleast_3d(Image.open(name))[..., ::-1] for name in names])
    assert list(blue_first.shape[1:3]) == list(steps["scale"]) == list(steps["crop"])
    seen = (blue_first - steps["mean"]) * steps["std"]
    np.save(os.environ["MOCK_CAFFE_SEEN"], seen)
    Path(settings["model"]["save_model_path"]).write_text(json.dumps([1, *seen.shape[1:]]))


def caffe(command, *words):
    assert command == "genoff"
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("model", "weights", "mname", "mcore", "simple_compile", "core_number", "batchsize"):
        parser.add_argument(f"-{flag}", required=True)
    given = parser.parse_args(words)
    assert Path(given.weights).is_file()
    _, height, width, channels = shape = json.loads(Path(given.model).read_text())  # Only the quantised one is JSON.
    means = np.tile(np.eye(channels), height * width) / (height * width)
    ports = [("FLOAT32", shape)], [("FLOAT16", [1, 1, 1, channels])]
    offline_model.write(given.mname, given.mcore, int(given.core_number), *ports, np.pad(means, [(0, 0), (0, 1)]))


{"generate_quantized_pt": generate_quantized_pt, "caffe": caffe}[sys.argv[1]](*sys.argv[2:])
