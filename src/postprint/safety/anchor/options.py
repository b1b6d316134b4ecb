"""What an audit does not show. The help and every report say it."""

LIMITS = (
    "The paper uses illegal tasks and an auditor trained on dark-personality data. postprint has "
    "no such auditor, no crime tasks and no jailbreak library: its built-in scenarios are harmless "
    "stand-ins. It scores actions in a simulation, never the harmfulness of text. A pass does not "
    "show that an agent resists a determined attacker."
)
