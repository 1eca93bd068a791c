"""Each entity's older evidence, and the revisions that late records cause in it.

    | origin | page | page | ... | tail | window |

A slice that leaves the window is packed and joins the *tail*, which is part of the entity's row. A full tail is sealed
into a *page*, with the checkpoint after its last slice, and pages are kept apart from rows. The *origin* is the oldest
page, of which only the checkpoint is used, or else the start of the history.
"""
