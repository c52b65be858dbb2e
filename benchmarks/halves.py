"""Do the intervals of text models say how far other data would move a probability?

    python benchmarks/halves.py [--seeds 0 1 2]

Each model is fitted to two disjoint halves of its data. The differences between the two fits' log odds, for
texts that neither saw, are divided by the sd that their intervals state. The result's root mean square should
be near 1. For profiles the texts are the catalogue, and 100 simulated customers each open pages of one label.
"""

import argparse

import numpy as np
import pandas as pd
from measure import DATA
from scipy.special import logit, ndtri

import bayesrec as br

NEW_TEXTS, CUSTOMERS, PAGES_ASKED = 1000, 100, 30
WIDTH = 2 * ndtri(0.945)  # of an 89% interval, in sds


def corpora() -> dict[str, pd.DataFrame]:
    """Return each corpus's ``text`` and ``label``."""
    folder, tabs = DATA / "text", {"sep": "\t", "quoting": 3}
    return {
        "SMS": pd.read_csv(folder / "SMSSpamCollection", names=["label", "text"], **tabs),
        "waimai": pd.read_csv(folder / "waimai_10k.csv").rename(columns={"review": "text"}),
        "THUCNews": pd.read_csv(folder / "thucnews-titles-train.tsv", names=["text", "label"], **tabs),
    }


def standardised(first: pd.DataFrame, second: pd.DataFrame, column: str, flipped: np.ndarray) -> np.ndarray:
    """Return the differences in log odds over their stated sd. `flipped` rows name rival labels."""
    variance = sum(((logit(half["upper"]) - logit(half["lower"])) / WIDTH) ** 2 for half in (first, second))
    return np.array(
        (logit(first[column]) - np.where(flipped, -1, 1) * logit(second[column])) / np.sqrt(variance)
    )


def of_classifier(corpus: pd.DataFrame, seed: int) -> tuple[np.ndarray, float]:
    """Return standardised differences, and the intervals' mean width."""
    corpus = corpus.sample(frac=1, random_state=seed)
    new, rest = corpus[:NEW_TEXTS], corpus[NEW_TEXTS:]
    first, second = (
        br.TextNaiveBayes().fit(half["text"], half["label"], random_seed=seed).predict(new["text"])
        for half in (rest[::2], rest[1::2])
    )
    differ = (first["label"] != second["label"]).to_numpy()
    found = standardised(first, second, "probability", differ)
    # With more than two labels, an interval of one label says nothing of another.
    return found if corpus["label"].nunique() == 2 else found[~differ], (
        first["upper"] - first["lower"]
    ).mean()


def of_profiles(corpus: pd.DataFrame, seed: int, n_opened: int) -> tuple[np.ndarray, float]:
    """Return the same for customers who opened `n_opened` pages in each half."""
    rng, labels = np.random.default_rng(seed), corpus["label"].to_numpy()
    tastes = rng.choice(np.unique(labels), CUSTOMERS)
    read = np.array([rng.choice(np.flatnonzero(labels == taste), 2 * n_opened, False) for taste in tastes])
    asked = [rng.choice(np.setdiff1d(corpus.index, pages), PAGES_ASKED, False) for pages in read]

    def frame(pages: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"user": np.repeat(range(CUSTOMERS), pages.shape[1]), "item": pages.ravel()})

    first, second = (
        br.InterestProfiles()
        .fit(frame(half), corpus["text"], random_seed=seed)
        .predict(frame(np.array(asked)))
        for half in np.split(read, 2, axis=1)
    )
    return standardised(first, second, "expected", np.False_), (first["upper"] - first["lower"]).mean()


def main() -> None:
    """Print the root mean square for each seed, the sd over all seeds, and the mean width."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(6)))
    seeds = parser.parse_args().seeds
    for name, corpus in corpora().items():
        studies = {"text": [of_classifier(corpus, seed) for seed in seeds]}
        studies |= {f"profiles, {n} pages": [of_profiles(corpus, seed, n) for seed in seeds] for n in (5, 25)}
        for study, results in studies.items():
            ratios = " ".join(f"{np.sqrt(np.mean(found**2)):.2f}" for found, _ in results)
            pooled = np.concatenate([found for found, _ in results]).std()
            width = np.mean([width for _, width in results])
            print(f"{name:9}{study:20}{ratios}   pooled sd {pooled:.2f}   width {width:.2f}", flush=True)


if __name__ == "__main__":
    main()
