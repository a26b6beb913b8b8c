"""A recipe while its `auto` options are being decided."""

from typing import Any, Generic, TypeVar

from treadle.config.recipe import BaseRecipe

R = TypeVar("R", bound=BaseRecipe)


class Draft(Generic[R]):
    """The `recipe` so far, and the reason for each option that was chosen. A reason reads on from "because"."""

    def __init__(self, asked: R) -> None:
        self.recipe = asked
        self.reasons: dict[str, str] = {}

    def choose(self, reason: str, **choices: Any) -> None:
        """Fill in those of these options that are still `auto`. So the user's value stays, or else the first choice."""
        self.adopt(reason, self.recipe.resolve(**choices))

    def amend(self, reason: str, **values: Any) -> None:
        """Replace these options, whatever they are."""
        self.adopt(reason, self.recipe.replace(**values))

    def adopt(self, reason: str, recipe: R) -> None:
        """Go on with another recipe, and note the reason for each option that differs."""
        self.reasons |= {name: reason for name, value in recipe if value != getattr(self.recipe, name)}
        self.recipe = recipe
