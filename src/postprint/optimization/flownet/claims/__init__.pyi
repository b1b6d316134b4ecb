from .declarations import claims as claims
