"""Using a model that was tuned with a classification head."""

from lmtui.comparison.results import Guess
from lmtui.inspection.network import InspectedModel
from lmtui.interpret.results import Classes
from lmtui.util.errors import LmtuiError


def classify(network: InspectedModel, text: str) -> Classes:
    model = network.model
    if not type(model).__name__.endswith("ForSequenceClassification"):
        raise LmtuiError(
            f"{network.name} has no classification head. `lmtui tune` gives a BERT model one."
        )
    import torch  # the other views run on llama.cpp without it

    with torch.inference_mode():
        logits = model(torch.tensor([network.ids_of(text)], device=model.device)).logits[0]
    names = model.config.id2label
    labels = [Guess(at, names[at], p) for at, p in enumerate(logits.float().softmax(0).tolist())]
    return Classes(network.name, sorted(labels, key=lambda label: -label.p))
