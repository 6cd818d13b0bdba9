"""Replays stored rows, or a source's history, under one config or two. Nothing is stored or sent."""
