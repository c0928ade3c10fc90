"""A classifier's figures in words, for the terminal and the page."""

from evo_nas.deploy.recall import Alarm
from evo_nas.errors import counted, printable
from evo_nas.training.evaluation import Evaluation

_CLASSES_LISTED, _LONGEST_NAME = 12, 24


def caught_classes(alarm: Alarm, classes: list[str]) -> str:
    inside = [classes[index] for index in alarm.classes]
    outside = sorted(set(classes) - set(inside))
    return ", ".join(inside) if len(inside) <= len(outside) else f"all but {', '.join(outside)}"


def alarm_caveat(alarm: Alarm) -> str:
    if alarm.groups >= alarm.needed:
        return ""
    return (
        f"The threshold is an extrapolation: this recall takes {alarm.needed:,} independent "
        f"validation images of those classes, and there are {alarm.groups:,}. Add images, or "
        "raise data.validation_fraction."
    )


def _class_lines(evaluation: Evaluation) -> list[str]:
    rows, notes = evaluation.by_class, []
    if len(rows) > _CLASSES_LISTED:
        rows = sorted(rows, key=lambda row: row.recall.value if row.recall else 2)[:_CLASSES_LISTED]
        notes = [f"  These are the {len(rows)} classes of lowest recall. The report has all."]
    cells = [("Class", "Images", "Recall", "Precision")] + [
        (printable(name), f"{images:,}", str(recall or "-"), str(precision or "-"))
        for name, images, recall, precision in rows
    ]
    width = min(_LONGEST_NAME, max(len(row[0]) for row in cells))
    return [f"  {a:<{width}}  {b:>6}  {c:>24}  {d:>24}" for a, b, c, d in cells] + notes


def summary(evaluation: Evaluation, prefix: str = "test ") -> str:
    """Uneven classes lead with balanced accuracy, as plain accuracy would hide the rare ones."""
    images, groups = len(evaluation.labels), len(set(evaluation.groups.tolist()))
    names, shares = (
        ("accuracy", "balanced accuracy"),
        (evaluation.accuracy, evaluation.balanced_accuracy),
    )
    figures = [
        f"{(prefix + name).capitalize()}: {share.value:.2%} ({share.low:.1%} to {share.high:.1%}). "
        f"Always answering the commonest class scores {guess:.1%}."
        for name, share, guess in zip(names, shares, evaluation.guessing, strict=True)
    ]
    lines = figures[::-1] if evaluation.uneven else figures[:1]
    grouped = f" in {counted(groups, 'independent group')}" * (groups < images)
    lines += [f"That is on {counted(images, 'image')}{grouped}, with 95% intervals."]
    lines += _class_lines(evaluation)
    if alarm := evaluation.classifier.alarm:
        caught, false_alarms = (share or "none" for share in evaluation.alarms)
        named = printable(caught_classes(alarm, evaluation.classifier.classes))
        lines += [
            f"Asked to catch {100 * alarm.target:g}% of {named}, it flags {caught} of those, "
            f"and {false_alarms} of the others.",
            alarm_caveat(alarm),
        ]
    return "\n".join(filter(None, lines))
