"""Every model, by name. Its module is imported only when it is used."""

from importlib import import_module
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """A model's `name` in commands and recipes, what it is fitted to, and where its class is."""

    name: str | None
    data: str
    module: str

    def loaded(self, class_name: str) -> Any:
        """Return the class."""
        return getattr(import_module(f"bayesrec.{self.module}"), class_name)


# By class name. A saved fit names its model, and only these are ever imported for it.
MODELS = {
    "MatrixFactorization": Entry("factor", "ratings", "factor.model"),
    "TextbookFactorization": Entry(None, "ratings", "factor.textbook"),
    "NaiveBayesCF": Entry("naive-bayes", "ratings", "naive_bayes.ratings.model"),
    "ContentRegression": Entry("content", "ratings", "content.model"),
    "ChoiceModel": Entry("choice", "events", "choice.model"),
    "TextNaiveBayes": Entry("text", "examples", "naive_bayes.text"),
    "CategoricalNaiveBayes": Entry("categorical", "examples", "naive_bayes.categorical"),
    "InterestProfiles": Entry("profiles", "pages", "naive_bayes.profiles.model"),
}


def names_for(*data: str) -> dict[str, str]:
    """Return the class name of each model that is fitted to one of `data`, by its short name."""
    return {entry.name: name for name, entry in MODELS.items() if entry.name and entry.data in data}
