"""Code that runs in the Python of a tool environment, or in the user's own. `convert.framework_process` starts it.

It must run on Python 3.10. It may import only its framework, NumPy, this package, and `base.errors`, `base.limits`,
`model.shapes` and `model.convert.local_imports`.
"""
