from .engineering import claims as claims
