"""TFLite models on LiteRT; or, if they have Flex operators, on TensorFlow's own interpreter."""
