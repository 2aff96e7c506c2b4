"""The lines with which a run says what it is about to do."""

from typing import TYPE_CHECKING

from pytorch_lightning.utilities import rank_zero_info
from tqdm import tqdm

from cpc import ranks
from cpc.tasks.pretrain.plan import Plan

if TYPE_CHECKING:
    from cpc.tasks.pretrain.module import Pretrain


def say(message: str) -> None:
    """Print `message` on rank 0, above a progress bar that is already drawn."""
    with tqdm.external_write_mode():
        rank_zero_info(message)


def start_message(module: "Pretrain", plan: Plan, batch_size: int) -> str:
    """Describe the model, the batch, the negatives and the fast path, in a line each."""
    trainer, modality = module.trainer, module.modality
    parameters = sum(weight.numel() for weight in module.parameters())
    optimizer = trainer.optimizers[0]
    model = f"{parameters:,} parameters, loss {module.objective.loss}, "
    model += f"{type(optimizer).__name__} at a learning rate of {optimizer.defaults['lr']:g}"

    examples = batch_size * trainer.accumulate_grad_batches * ranks.count()
    shape = modality.describe_examples(module.backbone.encoder, plan.positions)
    batch = f"Global batch {examples:,} {shape}"

    negatives = f"{plan.negatives:,} negatives for each prediction"
    if ranks.count() > 1:
        pool = module.objective.pool(batch_size)
        negatives += ", gathered across processes" if pool > batch_size else ", within its process"
        if module.objective.gather and pool <= batch_size:
            negatives += f", as pools of {pool} {modality.example_unit} leave nothing to gather"

    path = f"Running on {module.device.type} x {ranks.count()}, precision {trainer.precision}"
    path += ", compiled" if plan.compiled else ", not compiled"
    if plan.graphed:
        path += ", as a CUDA graph"
    if plan.pieces > 1:
        path += f", recomputing activations in {plan.pieces} pieces"
    return "\n".join([model, batch, negatives, path])
