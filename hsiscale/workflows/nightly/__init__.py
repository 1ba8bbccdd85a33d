"""`nightly`: from the flights in an inbox to maps in an archive, with nobody watching.

The *driver* plans and keeps the records. All that opens a flight's files runs in its one *worker*
process. So a flight that crashes or hangs the worker is seen to fail, while a killed driver has
recorded nothing against any flight.
"""

from hsiscale.workflows.nightly.night import nightly

__all__ = ["nightly"]
