"""What a user is told when training ends."""

from hsiscale.analysis.metrics import describe_scores
from hsiscale.inference.model import Model
from hsiscale.progress import log

_MUCH_UNFAMILIAR = 0.15


def tell_outcome(model: Model) -> None:
    validation = model.training["validation"]
    if validation is None:
        log.info(
            "No accuracy could be estimated: every class has too little ground to hold some out. "
            "Label each class in several places."
        )
    else:
        log.info("Accuracy on %s:\n%s", validation["split"], describe_scores(validation))
        if validation["unjudged"]:
            log.info("Too little ground to judge: %s", ", ".join(validation["unjudged"]))
    if model.normaliser.softening:
        log.info(
            "Some classes differ mainly in brightness, so this model uses brightness relative to "
            "the flight. Cloud shadow can change its maps."
        )
    if (share := model.training["unfamiliar_share"]) >= _MUCH_UNFAMILIAR:
        log.info(
            "%.0f%% of a training scene is unfamiliar, unlike any label. "
            "Soil, tracks and trees need classes too.",
            100 * share,
        )
