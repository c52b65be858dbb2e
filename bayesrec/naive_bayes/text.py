"""Naive Bayes on text."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any, Self

from bayesrec.data.tokens import Tokenizer
from bayesrec.errors import InputError
from bayesrec.naive_bayes.bags import TermEncoder
from bayesrec.naive_bayes.classifier import Classifier, ClassifierFit
from bayesrec.posterior.model import Model
from bayesrec.posterior.storage import Snapshot
from bayesrec.runtime.limits import require_choice


@dataclass(frozen=True)
class _UnsavedTokenizer:
    """Stands in for a user's tokenizer after loading, since files hold no code."""

    name: str

    def __call__(self, text: str) -> list[str]:
        raise InputError(
            f"This fit was made with the tokenizer {self.name!r}, and a saved fit holds no code. "
            "Pass the same function again: fit = bayesrec.load(path).with_tokenizer(function)."
        )


class TextModel(Model):
    """What models of text share. Subclasses have these three fields."""

    ngrams: int
    binary: bool
    tokenizer: Tokenizer | None

    def check_terms(self) -> None:
        """Refuse settings that make no terms."""
        require_choice("ngrams", self.ngrams, range(1, 6))
        require_choice("binary", self.binary, (True, False))
        if self.tokenizer is not None and not callable(self.tokenizer):
            raise InputError(
                f"tokenizer must be a function from a text to its tokens, not {self.tokenizer!r}."
            )

    def encoder_for(self, data: Any = None) -> TermEncoder:
        """Return what turns texts into bags of terms."""
        return TermEncoder(int(self.ngrams), self.binary, self.tokenizer)

    def with_tokenizer(self, tokenizer: Tokenizer) -> Self:
        """Return the model with the user's own `tokenizer` back in place."""
        if self.tokenizer is None or tokenizer is None:
            raise InputError(
                "with_tokenizer takes the function that the fit was made with, if it had its own."
            )
        return replace(self, tokenizer=tokenizer)  # type: ignore[call-arg]

    def _tokenizer_name(self) -> str | None:
        if isinstance(self.tokenizer, _UnsavedTokenizer):
            return self.tokenizer.name
        if self.tokenizer is None:
            return None
        return getattr(self.tokenizer, "__qualname__", type(self.tokenizer).__name__)

    def settings(self) -> dict[str, Any]:
        """Return the model's fields, with only the name of a user's tokenizer."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"tokenizer": self._tokenizer_name()}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Rebuild a model from `settings`."""
        name = settings["tokenizer"]
        return cls(**settings | {"tokenizer": None if name is None else _UnsavedTokenizer(name)})

    def describe_terms(self) -> str:
        """Say what is counted."""
        tokens = "tokens" if self.ngrams == 1 else f"runs of 1 to {self.ngrams} tokens"
        source = "" if self.tokenizer is None else f" from {self._tokenizer_name()}"
        return f"{'presence' if self.binary else 'counts'} of {tokens}{source}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TextFit(ClassifierFit):
    """The posterior of `TextNaiveBayes`."""

    def with_tokenizer(self, tokenizer: Tokenizer) -> Self:
        """Return this fit with its own `tokenizer` back in place, which it needs after loading."""
        model = self.model.with_tokenizer(tokenizer)
        return replace(self, model=model, encoder=model.encoder_for())

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the scorer and the encoder."""
        return super().restored_fields(snapshot, model) | {"encoder": model.encoder_for()}


@dataclass(frozen=True, repr=False)
class TextNaiveBayes(TextModel, Classifier):
    """Multinomial naive Bayes on text, with a Dirichlet posterior for each class's words.

    Parameters
    ----------
    alpha : float, optional
        The prior's strength. By default it is chosen by leave-one-out.
    ngrams : int
        The longest run of tokens that counts as a term, from 1 to 5.
    binary : bool
        Count a term once a text, however often it occurs.
    calibrate : bool
        Weight terms by rarity, centre the prior on the corpus and temper the scores, so that probabilities
        hold on new texts. False gives the textbook formula.
    tokenizer : callable, optional
        From a text to a list of strings; `bayesrec.tokenize` by default. It is not saved with a fit.

    Examples
    --------
    >>> fit = TextNaiveBayes().fit(["great, fast", "很好吃", "cold and late", "太难吃"], [1, 1, 0, 0])
    >>> fit.predict(["fast, 好吃"])["label"].tolist()
    [1]
    """

    fit_class = TextFit
    is_text = True

    alpha: float | None = None
    ngrams: int = 2
    binary: bool = True
    calibrate: bool = True
    tokenizer: Tokenizer | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_terms()

    @classmethod
    def textbook(cls, alpha: float = 1, *, tokenizer: Tokenizer | None = None) -> Self:
        """Return the classic model (Mitchell, 1997): counts of single tokens, with Laplace smoothing."""
        return cls(alpha, ngrams=1, binary=False, calibrate=False, tokenizer=tokenizer)

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        prior = "alpha x relative class size x sqrt(texts with the term)" if self.calibrate else "alpha"
        return {
            "likelihood": f"multinomial, on {self.describe_terms()}",
            "word shares": f"Dirichlet({prior})",
            **Classifier.describe(self),
        }
