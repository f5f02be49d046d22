"""The first token's vector is kept for each text, as a view of BERT's whole output."""
import torch
from job import FIXED, steps
from transformers import BertConfig, BertModel

torch.set_num_threads(1)
bert = BertModel(BertConfig(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256)).eval()
vectors = []
with torch.no_grad():
    for n in steps(0.2):
        vector = bert(torch.randint(30_000, (1, 256))).last_hidden_state[0, 0]  # culprit
        vectors.append(vector.tolist()[:8] if FIXED else vector)  # holder
