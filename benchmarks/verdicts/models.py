"""Serves random requests with one pretrained model. Runs in the environment that has the runtimes.

It serves in turns. Before each it writes a byte to stdin, which is a socket, and waits for one.
"""

import argparse
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

os.environ |= {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}


def length(median):
    """Sentence lengths are about log-normal."""
    return max(3, min(480, round(random.lognormvariate(0, 0.5) * median * arguments.scale)))


def tokens(median, batch=1):
    import torch

    return torch.randint(1000, 20_000, (batch, length(median)))


def pretrained(kind, name):
    import transformers

    return getattr(transformers, kind).from_pretrained(name).eval()


def distilbert():
    model = pretrained("AutoModel", "distilbert/distilbert-base-uncased")
    return lambda: model(tokens(20))


def distilgpt2():
    model = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2")
    return lambda: model.generate(tokens(16), max_new_tokens=random.randint(2, 8), pad_token_id=0)


def resnet50():
    import torch

    model = pretrained("AutoModel", "microsoft/resnet-50")
    sizes = range(96, 176, 16)
    return lambda: model(torch.rand(random.randint(1, arguments.scale + 1), 3, *random.choices(sizes, k=2)))


def t5():
    model = pretrained("AutoModelForSeq2SeqLM", "google-t5/t5-small")
    return lambda: model.generate(tokens(24), min_new_tokens=2, max_new_tokens=random.randint(2, 6))


def dinov2():
    import torch

    model = pretrained("AutoModel", "facebook/dinov2-small")
    sizes = [14 * patches * (1 + (arguments.scale > 1)) for patches in range(5, 12)]
    return lambda: model(torch.rand(1, 3, *random.choices(sizes, k=2)))


def wav2vec2():
    import torch

    model = pretrained("AutoModel", "facebook/wav2vec2-base-960h")
    return lambda: model(torch.rand(1, 2000 + 400 * length(12)))


def whisper():
    import torch

    model = pretrained("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny")
    return lambda: model(torch.rand(1, 80, 3000), decoder_input_ids=tokens(12)[:, :400])


def smollm2():
    model = pretrained("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct").float()
    return lambda: model.generate(tokens(12), max_new_tokens=random.randint(1, 4), pad_token_id=0)


def mpnet():
    model = pretrained("AutoModel", "sentence-transformers/all-mpnet-base-v2")
    return lambda: model(tokens(14, batch=random.randint(1, 2)))


def vit():
    import torch

    model = pretrained("AutoModel", "google/vit-base-patch16-224")
    sizes = [16 * patches * (1 + (arguments.scale > 1)) for patches in range(3, 8)]
    return lambda: model(torch.rand(1, 3, *random.choices(sizes, k=2)), interpolate_pos_encoding=True)


def roberta():
    model = pretrained("AutoModel", "FacebookAI/roberta-base")
    return lambda: model(tokens(18))


def flan_t5():
    model = pretrained("AutoModelForSeq2SeqLM", "google/flan-t5-small")
    return lambda: model.generate(tokens(30), min_new_tokens=1, max_new_tokens=random.randint(1, 5))


def e5():
    model = pretrained("AutoModel", "intfloat/e5-small-v2")
    return lambda: model(tokens(24, batch=random.randint(1, 4)))


def minilm_inputs():
    import numpy

    ids = numpy.random.randint(1000, 20_000, (random.randint(1, 4), length(20)))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def piper_inputs():
    import numpy

    ids = numpy.random.randint(3, 100, (1, length(10)))
    scales = numpy.array([0.667, 1, 0.8], "float32")
    return {"input": ids, "input_lengths": numpy.array([ids.shape[1]]), "scales": scales}


TEXT = (distilbert, mpnet, roberta, e5, distilgpt2, smollm2, t5, flan_t5)
TORCH = {model.__name__: model for model in (*TEXT, resnet50, dinov2, vit, wav2vec2, whisper)}
ONNX = {
    "minilm-onnx": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", minilm_inputs),
    "piper-onnx": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        piper_inputs,
    ),
}
PROFILES = 4
TURNS = 12


def serve(request, turns):
    def worker(deadline):
        while time.monotonic() < deadline:
            request()
            time.sleep(arguments.pause)

    with ThreadPoolExecutor(arguments.clients) as pool:
        for _ in range(turns):
            os.write(0, b".")
            os.read(0, 1)
            list(pool.map(worker, [time.monotonic() + arguments.seconds / TURNS] * arguments.clients))


def serve_torch():
    import torch

    torch.set_num_threads(arguments.threads)
    serve(torch.inference_mode()(TORCH[arguments.model]()), TURNS)


def serve_onnx():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    repository, file, inputs = ONNX[arguments.model]
    path = hf_hub_download(repository, file)
    for number in range(PROFILES):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = arguments.threads
        options.enable_profiling, options.profile_file_prefix = True, f"{arguments.folder}/{number}"
        session = onnxruntime.InferenceSession(path, options)
        serve(lambda session=session: session.run(None, inputs()), TURNS // PROFILES)
        session.end_profiling()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=[*TORCH, *ONNX])
    parser.add_argument("folder")
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--scale", type=int, default=1, help="how many times as large the inputs are")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--clients", type=int, default=1)
    parser.add_argument("--pause", type=float, default=0)
    arguments = parser.parse_args()
    (serve_torch if arguments.model in TORCH else serve_onnx)()
