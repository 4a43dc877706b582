"""SmolVLM-256M in several forms: greedy, at most 30 tokens, and without image splitting."""

import atexit
import base64
import subprocess
from dataclasses import replace
from pathlib import Path

import httpx2
import torch
import transformers as hf
from PIL import Image
from tenacity import Retrying, stop_after_delay, wait_fixed

from cwatr.export.templates import trace
from cwatr.models.config import SIGLIP
from cwatr.models.siglip import Siglip
from cwatr.runtime.build.graphs import fill
from cwatr.runtime.build.int8 import to_dynamic_int8
from cwatr.runtime.engines.cpu import CpuGraph
from cwatr.runtime.pictures.reading import read_frame
from cwatr.training.data.smoothing import fit_smoothing

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Write a short caption for this image."
SIDE = 512
LLAMA_PORT = 18765


class SmolVlm:
    """As transformers runs it."""

    def __init__(self, dtype):
        self.processor = hf.AutoProcessor.from_pretrained(REPOSITORY, do_image_splitting=False)
        self.model = hf.AutoModelForImageTextToText.from_pretrained(REPOSITORY, dtype=dtype).eval()
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
        self.prompt = self.processor.apply_chat_template([turn], add_generation_prompt=True)

    def inputs(self, path):
        images = [Image.open(path).convert("RGB")]
        return self.processor(text=self.prompt, images=images, return_tensors="pt")

    def __call__(self, path):
        inputs = self.inputs(path)
        tokens = self.model.generate(**inputs, max_new_tokens=30, do_sample=False)
        new = tokens[0, inputs["input_ids"].shape[1] :]
        return self.processor.decode(new, skip_special_tokens=True).strip()


class Tower(Siglip):
    """Its vision tower is a SigLIP too, so cwatr's layers can run it."""

    def forward(self, pixels):
        x = self._embed(pixels)
        for layer in self.encoder["layers"]:
            x = layer(x)
        return self.post_layernorm(x)


class SmolVlmInt8(SmolVlm):
    """With cwatr's own treatment of the vision tower: smoothed INT8 in ONNX Runtime."""

    def __init__(self, dtype, calibration):
        super().__init__(dtype)
        grid = SIDE // SIGLIP.patch
        tower = Tower(replace(SIGLIP, pretrained_grid=grid, grid=grid, per_token=range(1, 13)))
        del tower.head
        tower.load_state_dict(self.model.model.vision_model.state_dict(), strict=False)
        fit_smoothing(tower, calibration)
        example = {"pixels": torch.zeros(1, SIDE, SIDE, 3, dtype=torch.uint8)}
        template = trace(tower, tower, example, ["features"], {"pixels": {}})
        weights = {name: value.numpy() for name, value in tower.state_dict().items()}
        int8 = to_dynamic_int8(fill(template, weights)).SerializeToString()
        self.tower = CpuGraph(int8, torch.get_num_threads())
        self.tokens = super().inputs(calibration[0])["input_ids"]

    def inputs(self, path):
        features = self.tower({"pixels": read_frame(path, SIDE).pixels[None]})["features"]
        seen = self.model.model.connector(torch.tensor(features, dtype=self.model.dtype))
        embedded = self.model.get_input_embeddings()(self.tokens)
        embedded[self.tokens == self.model.config.image_token_id] = seen[0]
        return {"input_ids": self.tokens, "inputs_embeds": embedded}


class SmolVlmLlama:
    """In a `llama-server` that it starts on loopback. That must be on the PATH."""

    def __init__(self, model, tower):
        command = ["llama-server", "--model", model, "--mmproj", tower, "--port", str(LLAMA_PORT)]
        command += f"--threads {torch.get_num_threads()} --ctx-size 512 --flash-attn on".split()
        command += "--parallel 1 --cache-ram 0 --log-disable".split()
        atexit.register(subprocess.Popen(command).terminate)
        self.client = httpx2.Client(base_url=f"http://127.0.0.1:{LLAMA_PORT}", trust_env=False)
        for attempt in Retrying(wait=wait_fixed(0.5), stop=stop_after_delay(60), reraise=True):
            with attempt:
                self.client.get("/health").raise_for_status()

    def __call__(self, path):
        url = "data:image/jpeg;base64," + base64.b64encode(Path(path).read_bytes()).decode()
        parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": PROMPT}]
        request = {"messages": [{"role": "user", "content": parts}], "max_tokens": 30}
        reply = self.client.post(
            "/v1/chat/completions", json=request | {"temperature": 0}, timeout=60
        )
        return reply.raise_for_status().json()["choices"][0]["message"]["content"].strip()
