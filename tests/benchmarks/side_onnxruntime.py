"""onnxruntime, on what `mxdc export` wrote."""

import onnxruntime
from worker import job_values, serve


def prepare(job):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    session, values = onnxruntime.InferenceSession(job["onnx"], options), job_values(job)
    return lambda: session.run(None, values), dict


if __name__ == "__main__":
    serve(prepare)
