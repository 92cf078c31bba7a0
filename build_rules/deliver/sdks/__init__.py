"""Builds in vendors' SDKs, each the action of an external step."""
