"""The command demo."""

import bayesrec
from bayesrec.cli.messages import note
from bayesrec.cli.options import Output
from bayesrec.cli.output import interval_name, say, show


def demo() -> None:
    """See it work on five movies and a simulated catalogue."""
    note("The first run compiles the sampler, which takes a little while.")
    model, movies = bayesrec.MatrixFactorization(), bayesrec.datasets.five_movies()
    matrix = movies.to_frame().pivot(index="item", columns="user", values="rating")
    say(["Five movies, rated from 0 to 5. Eve has rated nothing.", ""])
    show(matrix.reindex(movies.items.labels, columns=movies.users.labels).reset_index(names="item"), Output())

    lists = model.fit(movies, random_seed=0).recommend(["Alice", "Dave", "Eve"], n=2)
    say(["", "Their best unrated movies. So few ratings leave wide intervals.", ""])
    show(lists[["user", "position", "item", "expected", "lower", "upper", "p_top"]], Output())
    say(
        [
            "",
            f"lower, upper: {interval_name(lists)} of the expected rating.",
            "p_top: the probability that the movie is truly among the user's best 2.",
        ]
    )

    train, test = bayesrec.datasets.simulate(random_seed=0).split(random_seed=0)
    say(
        [
            "",
            f"A simulated catalogue, fitted on {len(train):,} ratings and tested on {len(test):,} others.",
            "",
        ]
    )
    scores = bayesrec.evaluate(model.fit(train, random_seed=0), test, ranking=False)
    rows = ["rmse", "log_loss", "coverage_50", "coverage_90"]
    show(scores.loc[rows, ["value", "se", "mean_baseline"]].reset_index(), Output())
    say(
        [
            "",
            "Honest 50% and 90% intervals cover 0.5 and 0.9 of the held-out ratings.",
            "Next, your own data:  bayesrec recommend ratings.csv --user ID",
        ]
    )
