"""Runs TFLite models on LiteRT. A model with Flex operators runs on TensorFlow's own interpreter."""
