"""The commands classify and profiles."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from bayesrec.cli import inputs, models
from bayesrec.cli.messages import note
from bayesrec.cli.options import (
    Classifying,
    Count,
    EventColumn,
    Files,
    Intervals,
    ItemColumn,
    LabelColumn,
    Offering,
    Output,
    PageColumn,
    Running,
    Save,
    Settings,
    TestFile,
    TextColumn,
    Titles,
    UserColumn,
    Users,
    argument,
    option,
)
from bayesrec.cli.output import interval_name, show
from bayesrec.cli.ratings import list_legend, require_policy
from bayesrec.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def classify(
    file: Annotated[Path, argument("Labelled texts or rows, or a classifier saved with --save.", "FILE")],
    new: Annotated[Path | None, argument("Texts or rows to classify.", "NEW")] = None,
    texts: Annotated[
        list[str] | None, option("Instead of NEW, a text; repeat for several.", "TEXT", "--text")
    ] = None,
    test: TestFile = None,
    proba: Annotated[bool, option("Give the probability of every label.", None, "--proba")] = False,
    n: Annotated[int, option("Telling words to list for each label.", "N", "-n", min=1)] = 10,
    save: Save = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    *,
    output: Output,
    intervals: Intervals,
    settings: Classifying,
    running: Running,
    files: Files,
) -> None:
    """Label texts, or rows of attributes, by naive Bayes.

    With --test, it scores the classifier instead. With nothing to classify, it lists each label's most
    telling words or values.
    """
    import pandas as pd

    from bayesrec.cli.labelled import read_examples, require_labels
    from bayesrec.evaluation.label_metrics import classifier_scores
    from bayesrec.posterior.storage import is_saved_fit

    if sum(map(bool, (new, texts, test))) > 1:
        raise InputError("Give only one of NEW, --text and --test.")
    fit = None
    if is_saved_fit(file):
        fit = models.loaded_fit(file, models.CLASSIFIERS, running)
        settings.refuse_for_saved(file)
    classifier = (
        models.chosen_model(settings.model, models.CLASSIFIERS, settings) if fit is None else fit.model
    )
    if texts and not classifier.is_text:
        raise InputError("--text is for the text model. Put rows of attributes in a file.")

    def read(path: Path, label: Any) -> "tuple[Any, pd.Series | None]":
        return read_examples(
            path, classifier.is_text, text=text_column, label=label, **inputs.file_keywords(files)
        )

    if test is not None:
        held_out = require_labels(test, *read(test, label_column))
    asked = read(new, False)[0] if new else pd.Series(texts or [], dtype=str)
    if fit is None:
        examples = require_labels(file, *read(file, label_column))
        with models.connected(running.scheduler) as client:
            fit = classifier.fit(
                *examples, **models.fit_keywords(classifier, settings, running), client=client
            )
    _save(fit, save)

    if test is not None:
        show(classifier_scores(fit, *held_out).reset_index(), output, decimals=4)
    elif new or texts:
        table = fit.predict(asked, **dataclasses.asdict(intervals))
        legend = f"lower, upper: {interval_name(table)} of the probability."
        if proba:
            table = table.join(fit.predict_proba(asked).add_prefix("p_"))
        table.insert(0, "row", range(1, len(table) + 1))
        show(table.assign(text=asked) if classifier.is_text else table, output, legend)
    else:
        _show_words(fit.top_words(n=n, **dataclasses.asdict(intervals)), output)


def profiles(
    file: Annotated[Path, argument("Who browsed or bought what, or profiles saved with --save.", "EVENTS")],
    pages: Annotated[
        Path | None, argument("The items' texts: a table, or a folder of pages.", "PAGES")
    ] = None,
    users: Users = None,
    n: Count = 10,
    by: Annotated[str, option("Rank by expected, lower, upper or thompson.", "POLICY")] = "expected",
    words: Annotated[
        bool, option("List each customer's most telling words instead.", None, "--words")
    ] = False,
    uncertainty: Annotated[bool, option("Give intervals and p_top. It is faster without.")] = True,
    new_events: Annotated[Path | None, option("Further events to take in first.", "FILE")] = None,
    new_pages: Annotated[Path | None, option("New or rewritten pages to take in first.", "FILE")] = None,
    save: Save = None,
    user_column: UserColumn = None,
    item_column: ItemColumn = None,
    event_column: EventColumn = None,
    page_column: PageColumn = None,
    text_column: TextColumn = None,
    *,
    offering: Offering,
    titles: Titles,
    output: Output,
    intervals: Intervals,
    settings: Settings,
    running: Running,
    files: Files,
) -> None:
    """Recommend pages like those that each customer opened."""
    from bayesrec.data.readers import read_events, read_pages
    from bayesrec.posterior.storage import is_saved_fit

    if is_saved_fit(file) != (pages is None):
        raise InputError("Name either a file of events and one of pages, or saved profiles alone.")
    require_policy(by)
    reading, interval = inputs.file_keywords(files), dataclasses.asdict(intervals)

    def events_in(path: Path) -> "pd.DataFrame":
        return read_events(
            path,
            user=user_column,
            item=item_column,
            event=inputs.column(event_column),
            time=False,
            order=False,
            skip_missing_ids=files.skip_missing_ids,
            **reading,
        )

    def pages_in(path: Path) -> "pd.Series":
        return read_pages(path, item=page_column, text=text_column, **reading)

    names, offered = inputs.titles_in(titles, files.encoding), inputs.offered_in(offering, files.encoding)
    news = (new_events and events_in(new_events), new_pages and pages_in(new_pages))

    if pages is None:
        fit = models.loaded_fit(file, models.PROFILES, running)
        settings.refuse_for_saved(file)
    else:
        model = models.chosen_model(None, models.PROFILES, settings)
        fit = model.fit(events_in(file), pages_in(pages), **models.fit_keywords(model, settings, running))
    fit = fit.update(*news) if new_events or new_pages else fit
    _save(fit, save)

    chosen = inputs.as_in(fit.seen.users, users, "user") if users else None
    if words:
        _show_words(fit.top_words(chosen, n, **interval), output)
        return
    inputs.warn_of_unknown_offers(fit.seen.items, offered)
    with models.connected(running.scheduler) as client:
        table = fit.recommend(
            chosen,
            n,
            by,
            **offered,
            **interval,
            uncertainty=uncertainty,
            random_seed=running.seed,
            client=client,
        )
    show(inputs.with_titles(table, names), output, list_legend(table, "P(like)"))


def _save(fit: Any, path: Path | None) -> None:
    if path is not None:
        fit.save(path)
        note(f"Saved the fit to {path}.")


def _show_words(table: "pd.DataFrame", output: Output) -> None:
    show(
        table,
        output,
        f"weight: the log of how much commoner the word is here, with its {interval_name(table)}.",
    )
