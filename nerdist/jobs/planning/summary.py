"""The messages and warnings that describe a plan before it is trained."""

from nerdist.corpus import segment_documents
from nerdist.jobs.leakage import describe_leakage, overlaps_training_data
from nerdist.jobs.planning.plan import Plan
from nerdist.nesting.groups import format_short_name


def describe_plan(plan: Plan) -> list[str]:
    """Returns lines about the data, the groups, and how the parts are trained and scored."""
    label_counts = plan.splits.label_counts
    dev_origin = "held out for" if plan.request.dev is None else "for"
    lines = [
        f"{len(plan.data.train):,} sentences with {label_counts.total():,} entities for training, "
        f"{len(plan.data.dev):,} {dev_origin} dev.",
        *describe_groups(plan),
    ]
    kept_names = [format_short_name(groups) for groups in plan.parts if groups not in plan.trained_parts]
    if kept_names:
        lines.append(f"Kept as they are: {', '.join(kept_names)}.")
    return lines + plan.retention.describe() + _describe_scoring(plan)


def describe_groups(plan: Plan) -> list[str]:
    """Returns lines about the groups, the entities that they or the readers omit, and what each part reads."""
    label_counts = plan.splits.label_counts
    group_names = ", ".join(group.name for group in plan.groups)
    lines = [
        f"Groups: {group_names}. They cover {plan.coverage:.2%} of the training entities.",
        *plan.splits.read_warnings,
    ]
    uncovered_labels = sorted(label for label, count in label_counts.items() if plan.uncovered_counts[label] == count)
    if uncovered_labels:
        lines.append(f"No group can find: {', '.join(uncovered_labels)}.")
    for groups in plan.trained_parts:
        if input_groups := plan.input_groups[groups]:
            lines.append(f"{format_short_name(groups)} reads {format_short_name(input_groups)}.")
    return lines


def find_leakage(plan: Plan) -> list[str]:
    """Returns a warning for each split that overlaps the training data, or that of the `--from` model."""
    splits = plan.splits
    initial_model = plan.warm_start.model
    warnings = []
    for split, documents in plan.held_out_splits.items():
        is_held_out = split == "dev" and plan.request.dev is None
        if documents and not is_held_out and overlaps_training_data(documents, splits.train):
            warnings.append(describe_leakage(split, "the training data"))
        elif initial_model and initial_model.was_trained_on(segment_documents(documents)):
            warnings.append(describe_leakage(split, "the training data of the --from model"))
    return warnings


def _describe_scoring(plan: Plan) -> list[str]:
    lines = []
    if plan.untrained_labels:
        labels = ", ".join(sorted(plan.untrained_labels))
        lines.append(f"Dev and test are scored on {labels} only where they have such entities.")
    if plan.settings.train_on_dev:
        lines.append("Dev is part of the training data, so its scores overestimate accuracy. Its loss ends each run.")
        return lines
    names = [format_short_name(groups) for groups in plan.trained_parts if not any(plan.data.get_dev_gold(groups))]
    if names:
        lines.append(f"Selected by dev loss, for lack of dev entities: {', '.join(names)}.")
    return lines
