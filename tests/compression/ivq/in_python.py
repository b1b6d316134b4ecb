from postprint.compression import ivq

TRAIN = "train demo/photos/china.jpg --modality image --steps 2"


def train(**options):
    report = ivq.train_codec("demo/photos/china.jpg", "image", steps=2, **options).report
    return {key: report[key] for key in ("psnr_db", "bytes", "utilization")}


SAME = {
    f"{TRAIN} --patch 8 --out brief.codec": lambda: train(patch=8),
    "encode demo/photos.codec demo/photos/china.jpg --out demo/china.ivq": lambda: ivq.Codec.load(
        "demo/photos.codec"
    ).encode_file("demo/photos/china.jpg", "demo/china.ivq"),
}
REFUSED = {
    f"{TRAIN} --sample-rate 8000 --out none.codec": (
        lambda: train(sample_rate=8000),
        "--sample-rate",
        "sample_rate",
    )
}
