"""The name by which worker/service.py knows the roster."""

from streamdbn.fleet.roster import Roster

History = Roster
