"""Kiln, through `fuzz_server`, and ONNX Runtime."""

import os
import struct
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnxruntime

PATIENCE_SECONDS = 120
NUMPY_TYPES = {
    f"{kind}{8 * size}": f"{kind}{size}" for kind in "iuf" for size in (1, 2, 4, 8) if (kind, size) != ("f", 1)
}
NUMPY_TYPES["bool"] = "?"
KILN_TYPES = {np.dtype(code): name for name, code in NUMPY_TYPES.items()}


def server_path():
    """Beside the `kiln` command."""
    kiln = os.environ.get("KILN", Path(__file__).resolve().parents[2] / "build/release/bin/kiln")
    return Path(kiln).absolute().with_name("fuzz_server")


class KilnError(Exception):
    """Kiln refused, crashed or hung."""


class Server:
    """Holds one model at a time. After a crash it starts again."""

    def __init__(self):
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        process, self.process = self.process, None
        if process:
            process.communicate()
        return process and process.returncode

    def load(self, model, flags):
        self._ask("model", model, *(word for flag in flags for word in flag))

    def build(self, reload):
        self._ask("build", "reloaded" if reload else "direct")

    def run(self, feed):
        return self._evaluate(["run"], feed)

    def reference(self, feed):
        return self._evaluate(["reference"], feed)

    def shaken(self, feed, precision, seed):
        return self._evaluate(["shaken", precision, str(seed)], feed)

    def _evaluate(self, fields, feed):
        for name, value in feed.items():
            fields += [name, KILN_TYPES[value.dtype], np.array(value.shape, np.int64).tobytes(), value.tobytes()]
        reply = iter(self._ask(*fields))
        return {
            name.decode(): np.frombuffer(data, NUMPY_TYPES[dtype.decode()]).reshape(np.frombuffer(shape, np.int64))
            for name, dtype, shape, data in zip(reply, reply, reply, reply, strict=True)
        }

    def _ask(self, *fields):
        self.process = self.process or subprocess.Popen([server_path()], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        requests, replies = self.process.stdin, self.process.stdout
        watchdog = threading.Timer(PATIENCE_SECONDS, self.process.kill)
        watchdog.start()
        try:
            requests.write(struct.pack("Q", len(fields)))
            for field in fields:
                data = field.encode() if isinstance(field, str) else field
                requests.write(struct.pack("Q", len(data)) + data)
            requests.flush()
            (count,) = struct.unpack("Q", replies.read(8))
            status, *reply = (replies.read(*struct.unpack("Q", replies.read(8))) for _ in range(count))
        except (struct.error, BrokenPipeError):
            raise KilnError(f"{fields[0]} ended the process with status {self.close()}") from None
        finally:
            watchdog.cancel()
        if status != b"ok":
            message = reply[0].decode(errors="replace")
            if "CUDA" in message:  # A fault on a GPU lasts as long as the process.
                self.close()
            raise KilnError(f"{fields[0]} failed: {message}")
        return reply


def run_onnx_runtime(model, feeds):
    """The outputs for each feed, with its optimisations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # It plans the reuse of memory from the names of open sizes, which is wrong where one broadcasts.
    options.enable_mem_reuse = False
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]
