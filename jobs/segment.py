#!/usr/bin/env python3
"""`hsiscale segment` as a Ray job. With no arguments, it reads segment.yaml beside it."""

from launch import launch

launch(__file__)
