"""The oracle for the engines: ordinary PyTorch, on the samples as they were drawn."""

import torch


def trained_plainly(population, steps, replica=0):
    module, data = population.factory.build(population.settings_of(replica)), population.data(replica)
    module.log = lambda *_, **__: None
    optimizer = module.optimizer(module.parameters())
    for step in range(steps):
        optimizer.zero_grad()
        module.training_step(data.sampler.batch(data.rows, torch.tensor(step)), 0).backward()
        optimizer.step()
    return module.eval()


def assert_same_weights(module, expected):
    torch.testing.assert_close(module.state_dict(), expected.state_dict(), rtol=1e-6, atol=1e-8)
