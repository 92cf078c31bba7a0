"""Compiles, links and packs firmware."""
