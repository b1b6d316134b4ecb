from .declarations.engineering import claims as claims
