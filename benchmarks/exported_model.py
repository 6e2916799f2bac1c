"""Times a model in the environment that runs this script. It imports no other module of the benchmarks.

Usage: python exported_model.py PACKAGE TOKENS.json [MODEL]. PACKAGE is an exported one, or nerdist with a MODEL.
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path


def main(package_name: str, tokens_path: str, *load_arguments: str) -> None:
    model = import_module(package_name).load(*load_arguments)
    model.predict([["A", "first", "sentence", "."]])
    first_result_time = time.time()

    token_lists = json.loads(Path(tokens_path).read_bytes())
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    predictions = model.predict(token_lists)
    metrics = {
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time() - start_cpu_time,
        "first_result_time": first_result_time,
        "first_result_cpu_seconds": start_cpu_time,
        "spans": [[entity[:3] for entity in prediction.entities] for prediction in predictions],
    }
    print(json.dumps(metrics))


if __name__ == "__main__":
    main(*sys.argv[1:])
