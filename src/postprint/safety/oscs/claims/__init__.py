"""oscs's claims: its rate and power on simulated streams, then its speed and its service."""

from postprint.safety.oscs.claims import control, operation

# A set of claims is only ever iterated over.
claims = [*control.claims, *operation.claims]
