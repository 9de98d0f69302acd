"""Names what a live video flow shows, with ResNet-18, and writes that as a data flow of JSON. Needs timm.

export MXL_DOMAIN=/dev/shm/mxl
python classify.py ID [MODEL]      # prints the id of the data flow

The flow may be v210, NV12, P010 or RGBA, in host or GPU memory. MODEL is one of timm's ImageNet classifiers, which
timm downloads, or `local-dir:FOLDER`.
"""

import json
import sys

import grainline
import timm
import torch


def main(source: str, name: str = "hf-hub:timm/resnet18.a1_in1k") -> None:
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model = timm.create_model(name, pretrained=True).eval().to(device, dtype)
    wanted, classes = timm.data.resolve_model_data_config(model), timm.data.ImageNetInfo()
    batch = torch.zeros(1, *wanted["input_size"], device=device, dtype=dtype)
    model(batch)  # The first call is slow.

    domain = grainline.Domain()
    labels = grainline.Definition.opaque(1024, domain.definition(source).rate, label="Labels")
    with domain.follow(source) as grains, domain.grain_writer(labels) as writer:
        print(labels.id, flush=True)
        for grain in grains:
            assert isinstance(grain, grainline.Grain)
            try:
                grainline.unpack(grain, batch[0], resize=True, mean=wanted["mean"], std=wanted["std"])
                grain.verify()
            except grainline.errors.Overwritten:
                writer.open(grain.index).commit_invalid()
                continue
            score, best = model(batch)[0].float().softmax(0).max(0)
            result = {"label": classes.index_to_description(int(best)), "score": round(float(score), 3)}
            writer.write(grain.index, json.dumps(result).encode())


if __name__ == "__main__":
    with torch.inference_mode():
        main(*sys.argv[1:])
