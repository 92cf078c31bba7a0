"""The product as a new user meets it: installed, on another system, among files named as people name them."""

from pathlib import Path

WITHOUT_POSIX = Path(__file__).with_name("without_posix")
