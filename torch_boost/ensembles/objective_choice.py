"""Which kind of `Objective` serves a loss on a back end."""

from torch_boost.ensembles.likelihood import Likelihood
from torch_boost.ensembles.likelihood_objective import LikelihoodObjective
from torch_boost.ensembles.losses import LogLoss, Loss, SquaredError
from torch_boost.ensembles.objective import CompiledObjective, Objective
from torch_boost.ensembles.torch_loss import TorchRegressionLoss
from torch_boost.ensembles.torch_objective import TorchObjective
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data


def make_objective(loss: Loss, data: Data, batch: Batch) -> Objective:
    """Return the compiled objective if the back end has a kernel for `loss`, and otherwise one in plain torch."""
    if isinstance(loss, TorchRegressionLoss):
        return TorchObjective(loss, data, batch)
    if isinstance(loss, Likelihood):
        return LikelihoodObjective(loss, data, batch)
    if batch.is_multilabel:  # the kernels read one label for each row
        return Objective(loss, data, batch)
    kernel = loss.kernel(loss.n_outputs(batch.n_classes, batch.n_targets))
    if data.on_cpu_kernels and kernel is not None:
        return CompiledObjective(loss, data, batch, kernel)
    if type(loss) in (LogLoss, SquaredError) and data.has_round_kernels:
        from torch_boost.ensembles.device_objective import DeviceObjective

        return DeviceObjective(loss, data, batch)
    return Objective(loss, data, batch)
