"""A program that runs one `distilled` command in a forked process for each of its arguments, without Ray.

Each process receives SIGKILL at the first event that starts with its argument, and writes its events to a log file.
Forking after the imports saves several seconds for each process.
"""

import os
import signal
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path

from nerdist.runtime import configure_libraries

configure_libraries()

from mlflow import MlflowClient  # noqa: E402
from transformers import AutoTokenizer, BertModel  # noqa: E402, F401

import nerdist  # noqa: E402
from nerdist.jobs import driver  # noqa: E402
from nerdist.jobs.distillation import command, labelling  # noqa: E402, F401
from nerdist.jobs.distributed import cluster  # noqa: E402
from nerdist.jobs.reporting import Reporter  # noqa: E402
from nerdist.training.data import precomputed  # noqa: E402
from tests.jobs.in_process import InProcessExecutor  # noqa: E402


class KillingReporter(Reporter):
    def __init__(self, log_path, trigger):
        self.log_path = log_path
        self.trigger = trigger

    def log_message(self, text):
        with self.log_path.open("a") as file:
            print(text, file=file)
        if text.startswith(self.trigger):
            os.kill(os.getpid(), signal.SIGKILL)

    def report_progress(self, run, epoch, fraction):
        if epoch is None:
            self.log_message(f"{run} {fraction:.1f}")

    def report_epoch(self, run, epoch):
        self.log_message(f"{run} epoch {epoch.number}")


def run_command(output, reporter):
    create_model_version = MlflowClient.create_model_version

    def report_registration(client, name, *arguments, **options):
        reporter.log_message(f"registering {name}.")
        return create_model_version(client, name, *arguments, **options)

    MlflowClient.create_model_version = report_registration
    options = {"train": "train.jsonl", "unlabelled": "text.jsonl", "output": output, "reporter": reporter}
    nerdist.train("recipe.yaml", **options)


def main():
    driver.open_executor = lambda *arguments, **options: nullcontext(InProcessExecutor())
    cluster.connect_to_ray = lambda *arguments, **options: nullcontext()
    labelling.CHUNK_TOKEN_COUNT = 1  # each of the ten documents is a chunk
    precomputed.EMBEDDING_CHUNK_TOKEN_COUNT = 50
    for index, argument in enumerate(sys.argv[1:]):
        output, _, trigger = argument.partition("=")
        if process_id := os.fork():
            _, status = os.waitpid(process_id, 0)
            assert os.waitstatus_to_exitcode(status) == (-signal.SIGKILL if trigger else 0), argument
            continue
        try:
            os.environ["NERDIST_STORAGE"] = f"{output}.storage"
            run_command(output, KillingReporter(Path(f"{index}.log"), trigger or "\0"))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    main()
