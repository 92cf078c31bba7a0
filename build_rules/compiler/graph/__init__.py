"""A model as a list of layers, independent of the file format that it came from.

Each tensor has its own dtype. A quantised one is int8, uint8 or int16. An axis is never negative. Any input may be a
constant. The front end checks scales, and passes/check.py checks shapes; the kernels trust both.

Other packages import every name from here. To add an operator, define it in its family's file, and list it in
`Operator` in layers.py.
"""

# ruff: noqa: F403
from build_rules.compiler.graph.elementwise import *
from build_rules.compiler.graph.layers import *
from build_rules.compiler.graph.movement import *
from build_rules.compiler.graph.products import *
from build_rules.compiler.graph.reductions import *
from build_rules.compiler.graph.special import *
from build_rules.compiler.graph.values import *
