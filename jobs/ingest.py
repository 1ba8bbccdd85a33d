#!/usr/bin/env python3
"""`hsiscale ingest` as a Ray job. With no arguments, it reads ingest.yaml beside it."""

from launch import launch

launch(__file__)
