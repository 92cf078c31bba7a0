"""Code that runs in another Python than ours: a tool environment's, or the user's.

It may import its framework, NumPy, `errors`, `limits` and `shapes` of `build_rules`, and `convert.local_imports`.
It must run on Python 3.10. `convert.foreign` starts it.
"""
