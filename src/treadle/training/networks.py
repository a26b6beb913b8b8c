"""The network that a run starts with."""

from treadle.engine.randomness import seeded
from treadle.jobkit.job import AnyJob, AnyPlan
from treadle.nn.network import Network
from treadle.training import frozen_weights, weights


def new_network(job: AnyJob, plan: AnyPlan, pretrained: bool, verify: bool = True) -> Network:
    with seeded(plan.recipe.seed):
        network = job.network(plan.spec, pretrained)
    if plan.recipe.tune_backbone == "none":
        network.freeze_backbones(plan.spec.preprocessing)
    for backbone in network.backbones() if verify else ():
        backbone.verify()
    return network


def starting_network(job: AnyJob, plan: AnyPlan, resumes: bool) -> tuple[Network, bool]:
    """The network, and whether its head has yet to learn anything. A checkpoint will supply a resumed run's weights."""
    recipe = plan.recipe
    network = new_network(job, plan, recipe.pretrained and not recipe.weights and not resumes, verify=not resumes)
    if resumes:
        frozen_weights.restore(recipe.out, network)
        return network, False
    if recipe.weights:
        return network, not weights.load_into(network, plan.spec, recipe.weights)
    return network, True
