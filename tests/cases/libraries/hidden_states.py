"""Features are taken from GPT-2 without `no_grad`, so each keeps the activations behind it."""
import torch
from job import FIXED, steps
from transformers import GPT2Config, GPT2Model

torch.set_num_threads(1)
torch.set_grad_enabled(not FIXED)
gpt = GPT2Model(GPT2Config(n_embd=64, n_layer=2, n_head=2)).eval()
features = {}
for n in steps(0.5):
    states = gpt(torch.randint(50_000, (1, 32))).last_hidden_state  # culprit
    features[n] = states.mean()  # holder
