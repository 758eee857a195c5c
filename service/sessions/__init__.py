"""The timeline: ordering, duplicates, checkpoints and replay, for every filter family."""
