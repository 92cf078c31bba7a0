"""Reads the user's samples, and defines in NumPy what the firmware does before and after a model.

Any sample: `dataset` finds and reads the files, `feed` applies `[input]`, and `labels` names the classes.
Sound and sensors: `streams` is the interface that `audio/` and `sensor` implement, and `events` is `[trigger]`.
Cameras: `frames` is `[camera]`, and `detector` and `boxes` are `[detect]`.
"""
