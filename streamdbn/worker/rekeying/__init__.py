"""Moves records from the input topics to an internal one that is keyed by entity, exactly once and in order of time.

Each partition of that topic has a *share* of the input's partitions, its *sources*. Its changelog holds their
positions, so its fence and recovery cover them too. A worker has one *mover*, which merges all its shares' sources.

An entity's records may come through any mover. So movers report their *watermarks* to each other, and write a record
that is ahead of another's as *held*. Its reader keeps it back until the mover writes a *release*. Watermarks decide
only the order: a record is applied once whatever they say.
"""
