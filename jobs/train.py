#!/usr/bin/env python3
"""`hsiscale train` as a Ray job. With no arguments, it reads train.yaml beside it."""

from launch import launch

launch(__file__)
