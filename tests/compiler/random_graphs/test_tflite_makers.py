"""Every quantised TFLite maker gives the reference's answers. The quick set of random graphs reaches only some."""

import numpy as np
import pytest

from tests.compiler.host import Compiled
from tests.compiler.random_graphs.draft import RUNS
from tests.compiler.random_graphs.graphs import RandomGraph
from tests.compiler.random_graphs.tflite_draft import TfliteDraft
from tests.compiler.random_graphs.tflite_makers import MAKERS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("dtype", ["int8", "int16", pytest.param("uint8", marks=pytest.mark.slow)])
def test_one_graph_with_every_maker(dtype, tmp_path):
    draft = TfliteDraft(0, MAKERS[dtype], dtype)
    draft.grow([[name] for name in sorted(MAKERS[dtype])])
    graph = RandomGraph(0, dtype, draft.suffix, *draft.finish())
    model = Compiled(graph.save(tmp_path), tmp_path, isa="generic", flags=("-O0",))
    runs = [model(*(values[run] for values in graph.samples)) for run in range(RUNS)]
    assert not graph.difference([np.array(values) for values in zip(*runs, strict=True)])
