"""The choice model on real logs, with its defaults.

    python benchmarks/picks.py [next] [unordered] [future] [relevance] [halves] [cold] [speed] [scale]

Without arguments it runs them all, which takes about ten minutes. `speed` needs the package implicit.
"""

import sys
import time

import numpy as np
import pandas as pd
from measure import DATA, split, timed
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import bayesrec as br
from bayesrec.data.event_splits import DAY, windows
from bayesrec.data.events import Events
from bayesrec.evaluation.picks import pick_scores

FORTNIGHT = 14 * DAY


def log(name: str) -> pd.DataFrame:
    """Read one of the logs."""
    return br.read_events(DATA / "events" / f"{name}.csv.gz")


def next_pick() -> None:
    """Test on each user's last event. An item that the fit has not seen counts as a miss."""
    for name in ("ml-1m", "beauty", "lastfm"):
        train, test = br.split_events(log(name), "last")
        scores = pick_scores(br.ChoiceModel().fit(train, random_seed=0), test, newcomers=True)
        print(name, scores.table().iloc[:, :4].round(4), scores.promises().round(3), sep="\n")


def unordered() -> None:
    """Test on Gowalla's published split, for every fifth user."""
    fit = br.ChoiceModel().fit(log("gowalla-train"), random_seed=0)
    print(
        br.evaluate(fit, log("gowalla-test").query("user % 5 == 0"), 20, newcomers=True).iloc[:, :4].round(4)
    )


def ease_lists(
    train: Events, users: pd.Index, repeats: bool, penalty: float = 500
) -> dict[str, pd.DataFrame]:
    """Return the lists of EASE on the 4,000 most picked items, plain and times the trend."""
    counts = np.bincount(train.item_codes)
    head = np.argsort(-counts)[:4000]
    pattern = (csr_matrix((np.ones(len(train)), (train.user_codes, train.item_codes)))[:, head] > 0).astype(
        "f"
    )
    inverse = np.linalg.inv((pattern.T @ pattern).toarray() + penalty * np.eye(len(head), dtype="f"))
    own = pattern[train.users.codes(users)]
    scores = own @ (np.eye(len(head), dtype="f") - inverse / inverse.diagonal())
    scores = scores if repeats else np.where(own.toarray() > 0, -np.inf, scores)
    lately = np.bincount(train.item_codes, train.times > train.times.max() - FORTNIGHT)
    found = {}
    for name, factor in (("ease", 1), ("ease_trend", np.sqrt((lately + 0.1) / (counts + 1))[head])):
        best = head[np.argsort(-scores * factor, axis=1)[:, :10]]
        found[name] = pd.DataFrame({"user": users.repeat(10), "item": train.items.labels[best.ravel()]})
    return found


def future() -> None:
    """Test on each of the last three fortnights, and average."""
    tweets = br.read_ratings(DATA / "movietweetings-100k/ratings.dat").to_frame().drop(columns="rating")
    retail = log("online-retail").query("count > 0")
    cases = {
        "MovieTweetings": (tweets, False),
        "Retail, new": (retail, False),
        "Retail, repeats": (retail, True),
    }
    for name, (events, repeats) in cases.items():
        tables = []
        for train, test in windows(Events.of(events), 3, "14D"):
            fit = br.ChoiceModel(repeats=repeats).fit(train, random_seed=0)
            users = test.users.labels[train.users.codes(test.users.labels) >= 0]
            tables.append(br.evaluate(fit, test, lists=ease_lists(train, users, repeats)))
        mean = (sum(tables) / 3).drop(columns=["n", "users_scored", "users_skipped"])
        print(name, mean.loc[["ndcg", "recall", "promised_hits"]].round(4).to_string(), sep="\n", flush=True)


def relevance() -> None:
    """Rank by "relevance" on random splits, and on MovieTweetings' last three fortnights."""
    run = {"draws": 50, "tune": 60, "thin": 1, "random_seed": 0, "progressbar": False}
    for name in ("u1", "1M"):
        train, test = split(name)
        table = br.evaluate(br.MatrixFactorization().fit(train, **run), test, by="relevance")
        print(name, table.loc["ndcg", ["value", "se"]].round(4).tolist(), flush=True)
    tweets, rows = br.read_ratings(DATA / "movietweetings-100k/ratings.dat"), []
    for back in (1, 2, 3):
        cut = tweets.times.max() - back * FORTNIGHT
        train, test = (
            tweets.take(tweets.times <= cut),
            tweets.take((tweets.times > cut) & (tweets.times <= cut + FORTNIGHT)),
        )
        fit, liked = (
            br.MatrixFactorization().fit(train, **run),
            test.to_frame().query(f"rating >= {train.scale.like_threshold}"),
        )
        lists = fit.recommend(liked["user"].unique(), by="relevance", uncertainty=False)
        rows.append(
            br.evaluate(fit.pick_model, liked[["user", "item"]], lists={"relevance": lists}).loc["ndcg"]
        )
    print(
        "MovieTweetings, liked picks",
        pd.DataFrame(rows).mean()[["relevance", "popular_lately_baseline"]].round(4).to_dict(),
    )


def halves(n_histories: int = 150) -> None:
    """Fit two disjoint halves of the users, and ask both about histories that neither has seen."""
    for name in ("ml-1m", "beauty", "lastfm", "gowalla-train", "online-retail"):
        events = log(name)
        users = np.random.default_rng(0).permutation(events["user"].unique())
        asked, parts = users[:n_histories], np.array_split(users[n_histories:], 2)
        fits = [
            br.ChoiceModel().fit(events[events["user"].isin(part)], random_seed=seed)
            for seed, part in enumerate(parts)
        ]
        known = np.intersect1d(*(fit.seen.items.labels[fit.seen.known_items] for fit in fits))
        ratios = []
        for _, history in events[events["user"].isin(asked) & events["item"].isin(known)].groupby("user"):
            history = history if {"time", "order"} & set(history) else history.assign(order=0)
            visited = [fit.with_visitor(history) for fit in fits]
            pairs = visited[0][0].recommend(visited[0][1], uncertainty=False).query("item in @known")
            logs = [np.log(fit.expected(fit.coded(pairs))) for fit, _ in visited]
            variances = [np.log(fit.expected_draws(fit.coded(pairs))).var(axis=1) for fit, _ in visited]
            ratios.append((logs[0] - logs[1]) / np.sqrt(sum(variances)))
        ratio = np.concatenate(ratios)
        print(f"{name}: sd {ratio.std():.2f}, mean {ratio.mean():.2f}", flush=True)


def cold() -> None:
    """Strip a tenth of Beauty's items of their events, and rank those for users whose last pick was one."""
    train, test = br.split_events(log("beauty"), "last")
    features = br.read_features(DATA / "events/beauty-items.csv.gz")
    stripped = features.sample(frac=0.1, random_state=0).index
    is_stripped = train["item"].astype(str).isin(stripped.astype(str))
    fit = br.ChoiceModel().fit(train[~is_stripped], features, random_seed=0)
    found = br.evaluate(fit, test, candidates=stripped).loc["hit_rate", "value"]
    print(f"HR@10 {found:.4f}, {found * len(stripped) / 10:.1f} times chance")


def speed() -> None:
    """Time a fit beside implicit's ALS at 100 factors, in turns, and then one list with uncertainty."""
    from implicit.als import AlternatingLeastSquares

    def clocks(work: object, *arguments: object, **options: object) -> np.ndarray:
        start = np.array([time.perf_counter(), time.process_time()])
        work(*arguments, **options)
        return [time.perf_counter(), time.process_time()] - start

    for name in ("ml-1m", "beauty", "gowalla-train"):
        events = log(name)
        coded, fit = Events.of(events), br.ChoiceModel().fit(events, random_seed=0)
        matrix = csr_matrix((np.ones(len(coded), "f"), (coded.user_codes, coded.item_codes)))
        rounds = []
        for _ in range(2):
            with threadpool_limits(1, "blas"):
                peer = clocks(AlternatingLeastSquares(100).fit, matrix, show_progress=False)
            rounds.append([clocks(br.ChoiceModel().fit, events), peer])
        ours, peer = np.min(rounds, axis=0)
        users = events.groupby("user")["item"].agg(list).sample(30, random_state=0)
        by_id = np.median([clocks(fit.recommend, user) for user in users.index], axis=0)
        by_history = np.median([clocks(fit.recommend, history=items) for items in users], axis=0)
        print(
            f"{name}, wall, CPU: fit {ours.round(1)} s, ALS {peer.round(1)} s, {(ours / peer).round(1)} x;",
            f"a list {(1000 * by_id).round(1)} ms, from a history {(1000 * by_history).round(1)} ms",
            flush=True,
        )


def scale(n_events: int = 10_000_000, n_users: int = 500_000, n_items: int = 200_000) -> None:
    """Fit a made-up log with a clock, a long tail of items, and tastes."""
    rng = np.random.default_rng(0)
    users = (n_users * rng.random(n_events) ** 1.5).astype(np.int32)
    items = (
        (n_items * rng.random(n_events) ** 3) // 100 * 100 + (users + rng.integers(3, size=n_events)) % 100
    ).astype(np.int32)
    events = pd.DataFrame(
        {"user": users, "item": items, "time": 1.7e9 + rng.integers(200 * 86_400, size=n_events)}
    )
    timing = timed(lambda: br.ChoiceModel().fit(events, random_seed=0))
    print(f"{timing.result.events}: {timing.seconds:.0f} s, peak {timing.peak_mb:,.0f} MB")
    print(f"a list: {1000 * timed(lambda: timing.result.recommend(history=items[:20]), 5).seconds:.0f} ms")


if __name__ == "__main__":
    parts = {"next": next_pick} | {
        part.__name__: part for part in (unordered, future, relevance, halves, cold, speed, scale)
    }
    for chosen in sys.argv[1:] or parts:
        print(f"\n{chosen}", flush=True)
        parts[chosen]()
