#!/usr/bin/env python3
"""`hsiscale nightly` as a Ray job. With no arguments, its config is nightly.yaml beside it."""

from launch import launch

launch(__file__)
