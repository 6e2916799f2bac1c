"""Trains the experiments of experiments.yaml through Ray and MLflow, and writes their results into the docs.

Run it again after an interruption: finished experiments are kept, and an unfinished one resumes.
"""

import sys

from benchmarks.accuracy import page
from benchmarks.accuracy.command_line import create_parser, start_benchmark
from benchmarks.accuracy.experiments import EXPERIMENT_NAMES, Experiment
from nerdist import NerdistError


def _add_dependencies(names: list[str], experiments: dict[str, Experiment]) -> list[str]:
    """Returns `names` without duplicates, each preceded by the experiment that it depends on."""
    ordered_names = []
    for name in names:
        ordered_names += filter(None, [experiments[name].dependency, name])
    return list(dict.fromkeys(ordered_names))


def main() -> None:
    parser = create_parser("python -m benchmarks.accuracy", __doc__)
    parser.add_argument("--uncapped", action="store_true", help="on a CPU too, train for as long as on a GPU")
    options, names, paths = start_benchmark(parser, EXPERIMENT_NAMES)

    import torch

    from benchmarks.accuracy.runner import collect_metrics, run_experiment, time_prediction
    from nerdist.tracking.store import MlflowStore

    store = MlflowStore()
    capped = not (options.uncapped or torch.cuda.is_available())
    experiments = {name: Experiment.from_name(name, paths, capped=capped) for name in EXPERIMENT_NAMES}

    failed_names = []
    for name in _add_dependencies(names, experiments):
        print(f"== {name}", file=sys.stderr, flush=True)
        try:
            run_experiment(store, experiments[name], paths)
            if options.time:
                time_prediction(store, experiments[name], paths)
        except NerdistError as error:
            print(f"Error: {error}", file=sys.stderr)
            failed_names.append(name)

    records = {}
    for name, experiment in experiments.items():
        record = collect_metrics(store, experiment)
        if record:
            records[name] = record
    print(page.format_runs_table(records))
    if options.write:
        page.write_pages(records)
    if failed_names:
        sys.exit(f"Failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
