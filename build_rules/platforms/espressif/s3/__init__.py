"""The ESP32-S3."""
