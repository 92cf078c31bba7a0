"""A maker for each TFLite operator. Each takes the draft `d` and a tensor `x` of it. tflite_makers.py lists them."""
