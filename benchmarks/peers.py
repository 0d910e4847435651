"""Time the `chat` and `embed` examples on the CPU, beside candle, llama.cpp and onnxruntime.

    peers.py TEXT [--cores 1 2] [--parts chat embed]

TEXT is a file on whose first 512 tokens perplexity is taken. It needs cargo, llama-bench on PATH,
and the packages huggingface_hub, onnxruntime and tokenizers.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parent.parent
LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A label, our flags, and the weights of candle and llama.cpp. candle's CPU has no bf16 product.
ROWS = [
    ("f32, 128 slots", [], "f32"),
    ("f32, 8,192 slots", ["--slots=8192"], "f32"),
    ("f16", ["--dtype=f16"], "f16"),
    ("bf16", ["--dtype=bf16"], "f16"),
    ("int8", ["--quantize=int8"], "q8_0"),
    ("int4", ["--quantize=int4"], "q4_0"),
]


def build(folder: Path, *flags: str, rustflags: str = "") -> str:
    """The executable that cargo builds last."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *flags]
    settings = os.environ | ({"RUSTFLAGS": rustflags} if rustflags else {})
    log = subprocess.check_output(command, cwd=folder, env=settings).splitlines()
    return str([it for line in log if (it := json.loads(line).get("executable"))][-1])


def figures(*command: object) -> Any:
    return json.loads(subprocess.check_output([str(it) for it in command]))


def llama_cpp(gguf: Path, cores: int) -> dict[str, float]:
    runs = figures(
        "llama-bench", "-m", gguf, "-t", cores, "-p", 512, "-n", 64, "-r", 1, "-o", "json"
    )
    return {"prompt": runs[0]["avg_ns"] / 1e6, "token": runs[1]["avg_ns"] / 64e6}


def chat(ours: str, candle: str, text: Path, cores: int) -> None:
    names = ["config.json", "model.safetensors", "tokenizer.json"]
    *_, tokenizer = (Path(hf_hub_download(LLAMA, name)) for name in names)
    ids = Tokenizer.from_file(str(tokenizer)).encode(text.read_text(), add_special_tokens=False).ids
    print("minxla / candle / llama.cpp: ms a token, ms for 512 tokens, perplexity")
    peers: dict[str, list[dict[str, float]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        tokens, gguf = Path(folder, "tokens.json"), Path(folder, "model.gguf")
        tokens.write_text(json.dumps(ids[:512]))
        for label, flags, kind in ROWS:
            own = figures(ours, "--device=cpu", "chat", text, *flags)
            if kind not in peers:
                peers[kind] = [figures(candle, tokenizer.parent, kind, tokens, gguf)]
                peers[kind].append(llama_cpp(gguf, cores))
            cells = [
                " / ".join(f"{it[key]:.{digits}f}" for it in [own, *peers[kind]] if key in it)
                for key, digits in [("token", 1), ("prompt", 0), ("perplexity", 2)]
            ]
            print(
                f"{label:18}", *(f"{it:22}" for it in cells), f"loads in {own['loading_mb']:.0f} MB"
            )


def embed(ours: str, cores: int) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(model, options)
    for texts, tokens in [(1, 16), (8, 64)]:
        own = figures(ours, "--device=cpu", "embed", texts, tokens)
        ids = np.tile(np.arange(1000, 1000 + tokens), (texts, 1))
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        times = []
        for _ in range(32):
            start = time.perf_counter()
            session.run(None, inputs)
            times.append((time.perf_counter() - start) * 1e3)
        print(
            f"embed {texts}x{tokens}: {own:.1f} ms, onnxruntime {statistics.median(times[1:]):.1f}"
        )
        # Its threads spin for a while after a run.
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--parts", nargs="+", choices=["chat", "embed"], default=["chat", "embed"])
    args = parser.parse_args()

    ours = build(ROOT, "--package=minxla-examples", "--bench=models")
    # candle chooses its SIMD instructions when it is built.
    candle = build(ROOT / "benchmarks/candle", rustflags="-C target-cpu=native")
    available = sorted(os.sched_getaffinity(0))
    for cores in args.cores:
        os.sched_setaffinity(0, available[:cores])
        os.environ["RAYON_NUM_THREADS"] = str(cores)
        print(f"\nOn {cores} cores")
        if "chat" in args.parts:
            chat(ours, candle, args.text, cores)
        if "embed" in args.parts:
            embed(ours, cores)


if __name__ == "__main__":
    main()
