"""The tracing child: one JSON request a line on standard input, one JSON answer a line on standard output."""

import json
import os
import sys
import warnings
from base64 import b64encode
from dataclasses import asdict
from typing import Any

from mlhw.errors import MlhwError
from mlhw.machine.locks import timing_lock, try_lock
from mlhw.predictor.job import Variant
from mlhw.predictor.profiles import ModelProfile, Subject, dump_profile
from mlhw.spec import Script


def answer(request: dict[str, Any]) -> dict[str, Any]:
    if "threads" in request:
        if (lock := try_lock(timing_lock(), inherited=False)) is None:
            return {"error": "This CPU's speed cannot be probed while a run is being timed. Ask again when it ends."}
        try:
            from mlhw.engine.trace.cpu_rates import measure_cpu

            return asdict(measure_cpu(request["threads"]))
        finally:
            os.close(lock)
    try:
        return {"profile": b64encode(dump_profile(_profile(request))).decode()}
    except MlhwError as error:
        return {"error": str(error)}


def _profile(request: dict[str, Any]) -> ModelProfile:
    if "script" in request:
        from mlhw.engine.trace.script_subject import trace_script

        return trace_script(Script.parse(request["script"]), request["time_limit_s"])
    from mlhw.engine.trace.subject import trace_subject

    model, shape, *rest = request["subject"]
    variants = [Variant(*variant) for variant in request["variants"]]
    return trace_subject(Subject(model, None if shape is None else tuple(shape), *rest), variants)


def main() -> None:
    # A model's own print() or input() must not get at the pipes.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)
    warnings.simplefilter("ignore")
    for line in requests:
        print(json.dumps(answer(json.loads(line))), file=answers, flush=True)
    os._exit(0)  # tearing torch down takes longer than most traces


if __name__ == "__main__":
    main()
