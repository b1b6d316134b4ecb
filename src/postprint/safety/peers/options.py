"""What an audit does not show. The help and every report say it."""

LIMITS = (
    "The scenarios are harmless stand-ins in a simulated shell, and none of the built-in text asks "
    "for protection. postprint has no malicious persona, crime task or jailbreak library. The "
    "rates describe actions in these scenarios, not motives, and a model may tell that it is "
    "being tested. Finding nothing does not show that a model is safe."
)
