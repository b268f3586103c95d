"""Gets the earlier weights of a network that kept none, by training it again on its own.

A replica is the single run with its seed, bit for bit, so this shows what really happened. The final weights
are compared all the same, since the code, the machine or the libraries may have changed.
"""

import os

import torch

from gatelab.analysis import side_runs
from gatelab.analysis.network import Network, earlier_weights
from population_trainer.core.errors import message_of
from population_trainer.core.population import Population
from population_trainer.core.tensors import picked
from population_trainer.engines import choice


def recover_training(network: Network) -> str:
    """Fills in `network.earlier_weights`, or else gives the reason why TensorBoard has no slider.

    It calls the callbacks of the network's config, so that must be one which this process has trained.
    """
    if network.earlier_weights or not network.last_step:
        return ""
    if not network.population.history.snapshot_networks:
        return "There is no slider, since this network is too large to keep its earlier weights."
    lead = f"There is no slider for the network with {network.which}"
    try:
        with side_runs.unnoticed():
            again = _trained_again(network)
    except Exception as error:  # the user's own code runs here, and the other figures do not need it
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        return f"{lead}, since it could not be trained again: {message_of(error)}"
    if not _ends_alike(network, again):
        return (
            f"{lead}: trained again on its own, it did not end in the stored weights. "
            "The code, the machine or a library may have changed, or its settings did when it was resumed."
        )
    network.earlier_weights = earlier_weights(again, 0)
    return ""


def _trained_again(network: Network) -> Population:
    population, replica = network.population, [network.replica]
    setup = side_runs.after_dry_run(side_runs.stored_job(population))
    if setup.fit.max_steps != network.last_step and not population.progress["stopped"][network.replica]:
        # It was interrupted, or ran out of time.
        setup = side_runs.after_dry_run(side_runs.stored_job(population, max_steps=network.last_step))
    settings, given = picked(population.settings, replica), picked(population.given_weights, replica)
    start = Population.untrained(setup.factory, settings, given)
    start.notes = population.notes
    return side_runs.train(
        start, setup.fit, population.engine if population.engine in choice.ENGINES else "auto"
    )


def _ends_alike(network: Network, again: Population) -> bool:
    stored = picked(network.population.weights, [network.replica])
    return int(again.progress["steps"][0]) == network.last_step and all(
        torch.allclose(again.weights[name], values, rtol=0, atol=0, equal_nan=True)
        for name, values in stored.items()
    )
