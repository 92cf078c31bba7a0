"""Builds firmware with vendors' SDKs. Each build is the action of an external step."""
