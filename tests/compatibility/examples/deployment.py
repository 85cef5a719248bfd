import numpy as np
import torch

import covary

rng = np.random.default_rng(0)
shared = rng.normal(size=(400, 3))
audio, video = (shared @ rng.normal(size=(3, d)) + rng.normal(size=(400, d)) / 10 for d in (8, 6))
views = covary.Views({"audio": audio, "video": video})
train, test = views[:300], views[300:]
model = covary.CCA(n_components=3).fit(train)

predicted = model.predict({"audio": audio}, view="video")
codes = model.transform(audio)
assert np.allclose(model.inverse_transform(codes, view="video"), predicted)
denoised = model.inverse_transform(codes)  # audio again

scores = covary.retrieval_scores(model, test, k=[1, 10])
assert scores.loc[("audio", "video"), "recall@10"] > 0.9

module = model.to_module("video")
codes = module(torch.from_numpy(video))
assert np.allclose(codes, model.encode({"video": video})["video"])

model.to_onnx("video.onnx", "video")

import onnxruntime

session = onnxruntime.InferenceSession("video.onnx")
(found,) = session.run(["codes"], {"rows": video})
assert np.allclose(found, codes)

from torch import nn

encoders = nn.ModuleList([nn.Linear(8, 3), nn.Linear(6, 3)])
inputs = [torch.tensor(view, dtype=torch.float32) for view in (audio, video)]
loss = covary.as_loss("cca", ridge=1e-4)

optimizer = torch.optim.Adam(encoders.parameters(), lr=0.05)
for _ in range(100):
    codes = [encoder(rows) for encoder, rows in zip(encoders, inputs)]
    optimizer.zero_grad()
    loss(*codes).backward()
    optimizer.step()

terms = {"cca": {"ridge": 1e-4}, "reconstruction": {"weight": 0.01}}
dccae = covary.as_loss(terms, widths=[3, 3], shapes=[8, 6])
optimizer = torch.optim.Adam([*encoders.parameters(), *dccae.parameters()])
codes = [encoder(rows) for encoder, rows in zip(encoders, inputs)]
dccae(*codes, inputs=inputs).backward()
optimizer.step()
