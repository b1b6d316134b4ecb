"""`Profile`: one user's taste, to look at, undo, refit and save. It imports no torch."""

from pathlib import Path
from typing import Any, Self

from postprint.alignment.duels import prequential_accuracy
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike
from ..algorithm.taste import Taste
from ..files import profile_files


class Profile(Taste):
    """What has been learned of one user's taste, for one model. `TPOP` makes and fills it.

    It holds the text of every answered duel, so treat its file as personal data.
    """

    def __repr__(self) -> str:
        return f"<Profile of {len(self._answers)} rounds for {self._identity.name}>"

    def summary(self) -> dict[str, Any]:
        """Return `model`, `reward`, `rounds`, `ties` and `prequential_accuracy`.

        The last is how often the profile foresaw a choice before learning from it, ties aside.
        """
        labels = [answer.label for answer in self._answers]
        margins = [answer.margin for answer in self._answers]
        return {
            "model": self._identity.name,
            "reward": self._settings.reward,
            "rounds": len(labels),
            "ties": labels.count(0.5),
            "prequential_accuracy": prequential_accuracy(margins, labels),
        }

    def undo(self) -> None:
        """Forget the last answer. The file changes only on `save`."""
        if not self._answers:
            raise InputError("the profile has no answer to undo.")
        self._forget()

    def refit(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        reward: str | None = None,
        encoder: PathLike | None = None,
        score: str | None = None,
        device: str = "auto",
    ) -> "Profile":
        """Return a new profile, learned from this one's texts, for another model or reward.

        The arguments are those of `TPOP`.
        """
        from ..algorithm.rewards import relearn
        from .loading import as_frozen, lasting_name

        encoder = encoder and lasting_name(encoder)
        settings = self._settings.updated(reward=reward, encoder=encoder, score=score)
        frozen = as_frozen(model, tokenizer, device=device)
        relearn(frozen, profile := Profile(frozen.identity, settings), self._answers)
        return profile

    def save(self, path: PathLike) -> None:
        """Write the profile atomically, as one safetensors file."""
        profile_files.save_profile(self, path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a profile. This needs no model.

        Raises:
            InputError: The file is missing, damaged, of another kind or of a newer format.
        """
        return profile_files.load_profile(cls, path)


def read_folder(folder: Path) -> list[tuple[str, Profile, Path]]:
    """Return each user with their profile and its file, and warn of any that cannot be read."""
    found = []
    for user in profile_files.list_users(folder):
        try:
            path = profile_files.profile_path(folder, user)
            found.append((user, Profile.load(path), path))
        except InputError as error:
            warn("unreadable_profile", str(error))
    return found
