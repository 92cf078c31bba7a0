"""Builds, measures, flashes and emulates firmware."""
